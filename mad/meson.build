mad = verbs
