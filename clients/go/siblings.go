package cacheguard

import (
	"sync"
	"sync/atomic"
)

// siblings is what the caches of one client have in common: its pool, and its keys and tags.
type siblings struct {
	parking
	pool   any
	open   int      // How many caches. It needs clientsLock.
	locals sync.Map // Its keys are their local caches.

	anyUnsent  atomic.Bool
	unsentLock sync.Mutex
	unsent     map[target]int // How many outboxes have yet to send it. All tags count as one.
}

var (
	clients     = map[any]*siblings{}
	clientsLock sync.Mutex
)

func joinSiblings(s *server) *siblings {
	clientsLock.Lock()
	defer clientsLock.Unlock()
	if clients[s.pool] == nil {
		clients[s.pool] = &siblings{parking: parking{make(chan struct{}, s.waiters), s.longestWait}, pool: s.pool, unsent: map[target]int{}}
	}
	clients[s.pool].open++
	return clients[s.pool]
}

func (s *siblings) leave(local *localCache) {
	s.locals.Delete(local)
	clientsLock.Lock()
	defer clientsLock.Unlock()
	if s.open--; s.open == 0 {
		delete(clients, s.pool)
	}
}

// forget drops the local copies of what this process has changed, ahead of the server's message.
func (s *siblings) forget(t target) {
	s.locals.Range(func(local, _ any) bool {
		local.(*localCache).forget(t)
		return true
	})
}

// isUnsent reports whether the key may hold a value that this process has yet to invalidate.
func (s *siblings) isUnsent(key string) bool {
	if !s.anyUnsent.Load() {
		return false
	}
	s.unsentLock.Lock()
	defer s.unsentLock.Unlock()
	return s.unsent[target{name: key}] > 0 || s.unsent[anyTag] > 0
}

func (s *siblings) countUnsent(t target, change int) {
	if t.tag {
		t = anyTag
	}
	s.unsentLock.Lock()
	defer s.unsentLock.Unlock()
	if s.unsent[t] += change; s.unsent[t] == 0 {
		delete(s.unsent, t)
	}
	s.anyUnsent.Store(len(s.unsent) > 0)
}
