PHASES = [{"rate": 0.001, "momentum": 0.9}, {"rate": 0.0005, "momentum": 0.5}]
