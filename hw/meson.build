hw = base
