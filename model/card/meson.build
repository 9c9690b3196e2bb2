model = model_adapter
