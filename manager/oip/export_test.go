package oip

// Queued counts the requests that wait in a model's open batches.
func (s *Service) Queued(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	with := s.models[name].versions[0].served
	if with == nil {
		return 0
	}
	with.batcher.mu.Lock()
	defer with.batcher.mu.Unlock()
	return with.batcher.waiting
}
