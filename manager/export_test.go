package manager

// Poisoned makes any read of weights that are not there give a wrong answer.
func Poisoned(config Config) Config {
	config.poison = true
	return config
}
