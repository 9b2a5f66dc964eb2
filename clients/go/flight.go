package cacheguard

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

// reviewEvery is how often a caller that is in a transaction, or past its max-wait, asks itself
// whether to go on waiting.
const reviewEvery = 100 * time.Millisecond

// plainLoads counts the process's loads outside transactions. Each may be waiting for a database
// connection that a waiting caller's transaction holds.
var plainLoads atomic.Int64

// A flight is the line of callers that have one question. It sends their locking reads one at a
// time. Callers that arrive while a read is out share the next one: the answer to an earlier read
// could be older than a write that they have made.
type flight struct {
	question
	line       []*caller
	reading    bool
	busy       *answer       // Set while the key is known to be locked.
	loads      int           // Loads that it has begun, and that have not ended.
	loaded     chan struct{} // Signalled when one of those ends.
	inspecting bool          // A caller is asking whether the key is locked.
	tokenless  *hold         // The latest load of callers that stopped waiting, while it is shared.
}

// A caller is one call's place in a flight. Only its flight clears corrupt.
type caller struct {
	ctx      context.Context
	policy   *policy
	scope    *scope
	view     time.Time // When its transaction began, or else its call.
	deadline time.Time // Of its wait.
	corrupt  *string   // A stored value that it could not decode.

	outcome outcome
	settled bool
	done    chan struct{} // Made when it has to wait, and closed when it is settled.
	overdue bool          // Its deadline has passed.
	busy    *answer       // Set once it has to wait for a load.
	follows *hold         // The load that it shares.
}

// An outcome is how a caller's place in a flight ends.
type outcome struct {
	answer
	hold   *hold // If set, this caller is to load, and to release the hold.
	loaded bool  // The answer is the result of another caller's load.
	again  bool  // The load that it shared was abandoned.
	pass   bool  // The load that it shared was for that load's own caller only.
	gated  bool  // It is shed because it had to wait for a key that was not locked.
	waited bool
}

// settle, like the functions below that do not take it themselves, needs the engine's lock.
func (c *caller) settle(o outcome) {
	if !c.settled {
		o.waited = c.busy != nil
		if c.outcome, c.settled = o, true; c.done != nil {
			close(c.done)
		}
	}
}

func (c *caller) shed(gated bool) {
	c.settle(outcome{answer: answer{status: statusShed, time: c.busy.time}, gated: gated})
}

func (c *caller) needsRead() bool { return !c.settled && c.follows == nil }

// newest returns the caller whose load would serve all that match: one that is in no transaction,
// or else the one whose transaction began last.
func newest(callers []*caller, match func(*caller) bool) (found *caller) {
	for _, c := range callers {
		if match(c) && (found == nil || found.scope != nil && (c.scope == nil || c.view.After(found.view))) {
			found = c
		}
	}
	return found
}

// share has q asked, after this call began, and waits for the outcome.
func (e *engine) share(c *caller, q question) outcome {
	f, first := e.board(c, q)
	if first {
		e.takeOff(c, f)
	}
	e.mu.Lock()
	if c.settled {
		e.mu.Unlock()
		return c.outcome
	}
	c.done = make(chan struct{})
	e.mu.Unlock()

	for {
		pause := time.Until(c.deadline)
		if c.overdue || c.scope != nil && pause > reviewEvery {
			pause = reviewEvery
		}
		var err error
		timer := time.NewTimer(pause)
		select {
		case <-c.done:
			timer.Stop()
			return c.outcome
		case <-c.ctx.Done():
			err = c.ctx.Err()
		case <-e.lifetime.Done():
			err = ErrClosed
		case <-timer.C:
		}
		timer.Stop()
		e.mu.Lock()
		if c.overdue = !time.Now().Before(c.deadline); err != nil {
			c.settle(outcome{answer: answer{err: err}})
		}
		inspects := e.review(f, c) && !f.inspecting
		f.inspecting = f.inspecting || inspects
		if e.mu.Unlock(); inspects {
			e.stopWaiting(f, c)
		}
	}
}

// board puts the caller in its line, and reports whether it has to start the reads.
func (e *engine) board(c *caller, q question) (f *flight, first bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed.Load() {
		c.settle(outcome{answer: answer{err: ErrClosed}})
		return nil, false
	}
	if f = e.flights[q]; f == nil {
		f = &flight{question: q}
		e.flights[q] = f
	}
	c.busy, f.line = f.busy, append(f.line, c)
	if first, f.reading = !f.reading, true; first {
		e.tasks.Add(1)
	}
	return f, first
}

// takeOff sends the first read, which does not wait, on its caller's goroutine. Later ones have a
// goroutine of their own, so that any caller can leave at once.
func (e *engine) takeOff(c *caller, f *flight) {
	busy := false
	defer func() {
		if e.gather(f) == nil {
			e.tasks.Done()
			return
		}
		go func() {
			defer e.tasks.Done()
			if f.direct > 0 {
				e.flyDirect(f)
			} else {
				e.fly(f, busy)
			}
		}()
	}()
	// A context ends a command before it is sent, and so loses no token, unless the client keeps its deadline.
	if _, hurried := c.ctx.Deadline(); f.direct == 0 && !(hurried && e.keepsDeadlines) {
		busy = e.ride(c.ctx, f, []*caller{c}, 0)
	}
}

// gather returns the callers for the next read. If there are none, the reads must end.
func (e *engine) gather(f *flight) (group []*caller) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f.line = slices.DeleteFunc(f.line, func(c *caller) bool { return c.settled })
	for _, c := range f.line {
		if c.needsRead() && !e.closed.Load() {
			group = append(group, c)
		}
	}
	if group != nil && f.loaded == nil {
		f.loaded = make(chan struct{}, 1)
	} else if group == nil {
		if f.reading, f.busy = false, nil; f.loads == 0 {
			delete(e.flights, f.question)
		}
	}
	return group
}

func (e *engine) fly(f *flight, busy bool) {
	var pause backoff
	for group := e.gather(f); group != nil; group = e.gather(f) {
		var free func()
		if !busy {
			pause = 0
		} else {
			free = e.parking.take(e.lifetime, f.loaded, pause.next(), group[0].deadline)
			group = e.gather(f)
		}
		var wait time.Duration
		if free != nil && group != nil {
			if wait = time.Until(lastDeadline(group)); wait <= 0 || wait > e.parking.park {
				wait = e.parking.park
			}
		}
		sent := time.Now()
		// Hooks see the values of a caller's context. Its end must not fail the others' read.
		busy = group != nil && e.ride(context.WithoutCancel(group[0].ctx), f, group, wait)
		if free != nil {
			free()
		}
		if group == nil {
			return
		}
		if busy && time.Since(sent) < wait/2 { // The server did not keep the waiter.
			sleep(e.lifetime, f.loaded, pause.next())
		}
	}
}

// ride sends one read for the group, and reports whether they have to wait.
func (e *engine) ride(ctx context.Context, f *flight, group []*caller, wait time.Duration) (busy bool) {
	sent := time.Now()
	view := newest(group, func(*caller) bool { return true }).scope
	if wait == 0 {
		e.misses.readSent(sent)
	}
	a := e.ask(ctx, wait, view.lag(sent, f.lag), f.question)[0]
	if wait == 0 {
		e.misses.readEnded(sent, a)
	}
	if a.status == statusHit && slices.ContainsFunc(group, func(c *caller) bool { return c.corrupt != nil && *c.corrupt == a.value }) {
		a = e.replaceCorrupt(ctx, f, group, view, a)
	}
	if a.status == statusBusy {
		e.holdUp(f, a)
		return true
	}
	e.deliver(f, group, a, nil)
	return false
}

func lastDeadline(group []*caller) time.Time {
	return slices.MaxFunc(group, func(a, b *caller) int { return a.deadline.Compare(b.deadline) }).deadline
}

// replaceCorrupt turns a hit on a value that cannot be decoded into a miss. The flight deletes the
// key, once: if each caller did, each would void the lock of the one before.
func (e *engine) replaceCorrupt(ctx context.Context, f *flight, group []*caller, view *scope, a answer) answer {
	e.mu.Lock()
	loading := f.loads > 0
	e.mu.Unlock()
	switch {
	case a.token != "":
		return answer{status: statusMiss, token: a.token, floor: a.floor, at: a.at}
	case loading:
		return answer{status: statusBusy}
	}
	if _, err := e.do(ctx, f.key, "cache.invalidate", f.key); err != nil {
		return answer{err: err}
	}
	for _, c := range group {
		c.corrupt = nil
	}
	return e.ask(ctx, 0, view.lag(time.Now(), f.lag), f.question)[0]
}

// holdUp tells the line that it has to wait.
func (e *engine) holdUp(f *flight, busy answer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f.busy = &busy
	for _, c := range f.line {
		if c.busy = &busy; c.overdue && c.policy.shedAtMaxWait {
			c.shed(false)
		}
	}
}

// review ends a caller's wait if it has lasted too long, or may be what keeps a loader waiting. It
// reports whether the caller has waited too long for something outside this process.
func (e *engine) review(f *flight, c *caller) bool {
	starves := func(c *caller) bool {
		return !c.settled && c.scope != nil && (c.follows == nil || c.follows.scope == nil)
	}
	switch {
	case c.settled || c.busy == nil || e.closed.Load():
	case c.overdue && c.policy.shedAtMaxWait:
		c.shed(false)
	case starves(c) && plainLoads.Load() > 0:
		if h := f.tokenless; h != nil && h.scope != nil && !c.view.After(h.view) {
			c.follows = h
		} else {
			e.loadTokenless(f, starves)
		}
	case !c.overdue || c.follows != nil || e.loading[f.key] > 0:
	case f.tokenless != nil:
		if !c.view.After(f.tokenless.view) {
			c.follows = f.tokenless
		}
	case f.direct == 0:
		return true
	case f.loads == 0: // The limit on direct loads has left it no place.
		c.shed(false)
	}
	return false
}

// stopWaiting has one caller load without the lock, unless the line waits at a gate. The read's
// answer is the same for both.
func (e *engine) stopWaiting(f *flight, c *caller) {
	fields, err := e.inspect(c.ctx, f.key)
	lockTime, _ := fields["lock-ms"].(int64)
	e.mu.Lock()
	defer e.mu.Unlock()
	if f.inspecting = false; !e.review(f, c) || ended(c.ctx) != nil {
		return
	}
	if err != nil || lockTime > 0 {
		e.loadTokenless(f, (*caller).needsRead)
		return
	}
	for _, c := range f.line {
		if c.overdue && c.busy != nil && c.needsRead() {
			c.shed(true)
		}
	}
}

func (e *engine) loadTokenless(f *flight, match func(*caller) bool) {
	f.tokenless = e.begin(f, f.line, match, answer{status: statusMiss, floor: noVersion}, nil)
}

// begin gives the load that a calls for to one of the callers that match, or returns nil if none
// does. If there is nothing to serve, the others follow it. after runs when the load ends.
func (e *engine) begin(f *flight, callers []*caller, match func(*caller) bool, a answer, after func()) *hold {
	leader := newest(callers, match)
	if leader == nil || e.closed.Load() {
		return nil
	}
	h := e.newHold(leader.ctx, leader.policy, leader.scope, lock{f.key, a})
	h.flight, h.after = f, after
	f.loads++
	h.keep()
	leader.settle(outcome{answer: a, hold: h})
	for _, c := range callers {
		if a.status == statusMiss && match(c) && !c.view.After(h.view) {
			busy := a
			c.follows, c.busy = h, &busy
		}
	}
	return h
}

// deliver gives the group its answer, and returns the load that this begins, if any.
func (e *engine) deliver(f *flight, group []*caller, a answer, after func()) (h *hold) {
	e.mu.Lock()
	token := a.token
	if f.busy = nil; a.status == statusMiss || token != "" {
		h = e.begin(f, group, (*caller).needsRead, a, after)
	}
	for _, c := range group {
		if a.status != statusMiss && c.needsRead() {
			a.token = ""
			c.settle(outcome{answer: a})
		}
	}
	e.mu.Unlock()
	if h == nil && token != "" { // Its callers have left.
		e.giveBack(context.WithoutCancel(group[0].ctx), group[0].policy, []lock{{f.key, answer{token: token}}}, unlock())
	}
	return h
}

// dismiss gives the callers that follow a load their outcome.
func (f *flight) dismiss(h *hold, o outcome) {
	for _, c := range f.line {
		if c.follows == h {
			c.settle(o)
		}
	}
	if f.tokenless == h {
		f.tokenless = nil
	}
}

func (e *engine) loadEnded(f *flight) {
	if f.loads--; f.loads == 0 && !f.reading {
		delete(e.flights, f.question)
	}
	select {
	case f.loaded <- struct{}{}:
	default:
	}
}
