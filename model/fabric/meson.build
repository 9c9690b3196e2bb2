model_fabric = base
