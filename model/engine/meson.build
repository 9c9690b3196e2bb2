model_engine = hw
