package scheduler

import "sync"

// workerPool shares a daemon's workers among handlers. No handler gets all that are left,
// so endpoints that hang leave room for those that do not.
type workerPool struct {
	mu   sync.Mutex
	free int
}

// share is the most that a handler with so many workers may have.
func (p *workerPool) share(held int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	available := p.free + held
	return max(min(available, 1), available*7/8)
}

// resize changes what a handler holds to what it wants, as far as there are workers, and to no
// fewer than are busy. It returns the new count.
func (p *workerPool) resize(held, wanted, busy int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := min(max(wanted, busy), held+p.free)
	p.free -= count - held
	return count
}
