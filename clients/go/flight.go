package cacheguard

import (
	"context"
	"slices"
	"time"
)

// A flight sends the locking reads for one question, one at a time, on a goroutine of its own so
// that any caller can leave at once. Callers that arrive while a read is out share the next one:
// the answer to an earlier read could be older than a write that they have made.
type flight struct {
	next    []*caller
	reading bool          // The goroutine is running.
	busy    *answer       // Set while the key is known to be locked.
	loads   int           // Loads that it has won, and that have not ended.
	loaded  chan struct{} // Signalled when one of those ends.
}

// A caller is one call's place in a flight. Only its flight clears corrupt.
type caller struct {
	ctx      context.Context
	policy   *policy
	deadline time.Time // Of its wait.
	corrupt  *string   // A stored value that it could not decode.
	done     chan outcome

	settled bool
	overdue bool    // Its deadline has passed, so it is shed as soon as it has to wait.
	busy    *answer // Set once it has to wait.
}

// An outcome is how a caller's place in a flight ends.
type outcome struct {
	answer
	hold   *hold // If set, this caller is to load, and to release the hold.
	loaded bool  // The answer is the result of another caller's load.
	again  bool  // The load that it shared was abandoned.
	pass   bool  // The load that it shared was for that load's own caller only.
	waited bool
}

// settle and keepWaiting need the engine's lock.
func (c *caller) settle(o outcome) {
	if !c.settled {
		c.settled = true
		o.waited = c.busy != nil
		c.done <- o
	}
}

func (c *caller) keepWaiting(busy *answer) {
	if c.busy = busy; c.overdue {
		c.settle(outcome{answer: answer{status: statusShed, time: busy.time}})
	}
}

// share has q asked, after this call began, and waits for the outcome.
func (e *engine) share(c *caller, q question) outcome {
	c.done = make(chan outcome, 1)
	e.board(c, q)
	timer := time.NewTimer(time.Until(c.deadline))
	defer timer.Stop()
	for {
		var err error
		select {
		case o := <-c.done:
			return o
		case <-c.ctx.Done():
			err = c.ctx.Err()
		case <-e.lifetime.Done():
			err = ErrClosed
		case <-timer.C:
		}
		e.mu.Lock()
		if c.overdue = true; err != nil {
			c.settle(outcome{answer: answer{err: err}})
		} else if c.busy != nil {
			c.keepWaiting(c.busy)
		}
		e.mu.Unlock()
	}
}

func (e *engine) board(c *caller, q question) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed.Load() {
		c.settle(outcome{answer: answer{err: ErrClosed}})
		return
	}
	f := e.flights[q]
	if f == nil {
		f = &flight{loaded: make(chan struct{}, 1)}
		e.flights[q] = f
	}
	c.busy = f.busy
	f.next = append(f.next, c)
	if !f.reading {
		f.reading = true
		e.tasks.Add(1)
		go func() {
			defer e.tasks.Done()
			if q.direct > 0 {
				e.flyDirect(q, f)
			} else {
				e.fly(q, f)
			}
		}()
	}
}

// gather adds the newcomers to those who are still waiting. If that makes nobody, the flight's
// goroutine must end.
func (e *engine) gather(q question, f *flight, group []*caller) []*caller {
	e.mu.Lock()
	defer e.mu.Unlock()
	group = slices.DeleteFunc(append(group, f.next...), func(c *caller) bool { return c.settled })
	f.next = nil
	if len(group) > 0 && !e.closed.Load() {
		return group
	}
	if f.reading, f.busy = false, nil; f.loads == 0 {
		delete(e.flights, q)
	}
	return nil
}

func (e *engine) fly(q question, f *flight) {
	var group []*caller
	var pause backoff
	for busy := false; ; {
		var free func()
		if busy {
			free = e.parking.take(e.lifetime, f.loaded, pause.next(), group[0].deadline)
		}
		if group = e.gather(q, f, group); group == nil {
			if free != nil {
				free()
			}
			return
		}
		var wait time.Duration
		if free != nil {
			wait = max(min(e.parking.park, time.Until(lastDeadline(group))), time.Millisecond)
		}
		// Hooks see the values of a caller's context. Its end must not lose a token in transit.
		ctx := context.WithoutCancel(group[0].ctx)
		sent := time.Now()
		a := e.ask(ctx, wait, q)[0]
		if free != nil {
			free()
		}
		if a.status == statusHit && e.isCorrupt(group, a.value) {
			a = e.replaceCorrupt(ctx, q, f, group, a)
		}
		if busy = a.status == statusBusy; !busy {
			e.deliver(q, f, group, a, nil)
			group, pause = nil, 0
			continue
		}
		e.holdUp(f, group, a)
		if time.Since(sent) < wait/2 { // The server did not keep the waiter.
			sleep(e.lifetime, f.loaded, pause.next())
		}
	}
}

func lastDeadline(group []*caller) time.Time {
	return slices.MaxFunc(group, func(a, b *caller) int { return a.deadline.Compare(b.deadline) }).deadline
}

func (e *engine) isCorrupt(group []*caller, value string) bool {
	return slices.ContainsFunc(group, func(c *caller) bool { return c.corrupt != nil && *c.corrupt == value })
}

// replaceCorrupt turns a hit on a value that cannot be decoded into a miss. The flight deletes the
// key, once: if each caller did, each would void the lock of the one before.
func (e *engine) replaceCorrupt(ctx context.Context, q question, f *flight, group []*caller, a answer) answer {
	e.mu.Lock()
	loading := f.loads > 0
	e.mu.Unlock()
	switch {
	case a.token != "":
		return answer{status: statusMiss, token: a.token, floor: a.floor}
	case loading:
		return answer{status: statusBusy}
	}
	if _, err := e.do(ctx, q.key, "cache.invalidate", q.key); err != nil {
		return answer{err: err}
	}
	for _, c := range group {
		c.corrupt = nil
	}
	return e.ask(ctx, 0, q)[0]
}

// holdUp tells the group, and those behind it, that they have to wait.
func (e *engine) holdUp(f *flight, group []*caller, busy answer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f.busy = &busy
	for _, c := range group {
		c.keepWaiting(&busy)
	}
	for _, c := range f.next {
		c.keepWaiting(&busy)
	}
}

// deliver gives the group its answer. If that calls for a load, one caller gets the hold, which is
// also returned, and after runs when the load ends.
func (e *engine) deliver(q question, f *flight, group []*caller, a answer, after func()) *hold {
	e.mu.Lock()
	f.busy = nil
	var h *hold
	var leader *caller
	if a.status == statusMiss || a.token != "" {
		owner := group[0]
		if i := slices.IndexFunc(group, func(c *caller) bool { return !c.settled }); i >= 0 && !e.closed.Load() {
			owner, leader = group[i], group[i]
		}
		f.loads++
		h = e.newHold(owner.ctx, owner.policy)
		h.locks = []lock{{q.key, a}}
		h.after = func() {
			if e.loadEnded(q, f); after != nil {
				after()
			}
		}
		if leader != nil {
			h.keep()
			leader.settle(outcome{answer: a, hold: h})
		}
	}
	a.token = ""
	for _, c := range group {
		switch {
		case c.settled:
		case a.status == statusMiss:
			h.followers = append(h.followers, c)
			c.keepWaiting(&a)
		default:
			c.settle(outcome{answer: a})
		}
	}
	e.mu.Unlock()
	if h != nil && leader == nil {
		h.abandon()
	}
	return h
}

func (e *engine) loadEnded(q question, f *flight) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if f.loads--; f.loads == 0 && !f.reading {
		delete(e.flights, q)
	}
	select {
	case f.loaded <- struct{}{}:
	default:
	}
}
