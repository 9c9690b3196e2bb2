verbs = hw
