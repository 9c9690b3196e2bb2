model_adapter = declare_dependency(dependencies: [model_engine, model_fabric])
