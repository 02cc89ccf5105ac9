package torchbind

// UseUpSeams counts all the seams that the process may have as taken, until release.
func UseUpSeams() (release func()) {
	seamCount.Add(maxSeams)
	return func() { seamCount.Add(-maxSeams) }
}

// Seams counts those of all ranges.
func Seams() int64 { return seamCount.Load() }
