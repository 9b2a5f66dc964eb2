package cacheguard

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A line is the callers that have one question. It sends their locking reads one at a time. Callers
// that arrive while a read is out share the next one: the answer to an earlier read could be older
// than a write that they have made.
type line struct {
	question
	places []*place
	busy   *answer // The last answer, for as long as that is busy.
}

type place struct {
	*caller
	asked bool // It was in the line when a read was sent.
	left  bool
	share share
	ready chan struct{} // Made if it has to wait, and closed when it has left.
}

// A share is what one caller gets of a read. Busy means that it has stopped waiting.
type share struct {
	answer
	lock    *lock // Of the load that the read has begun, if this caller runs that or waits for it.
	leads   bool  // It is to run that load, and to give the token back.
	waited  bool
	discard *sync.Once // Common to all that got the value, in case it cannot be decoded.
}

// leave needs the engine's lock.
func (p *place) leave(s share) {
	if p.left {
		return
	} else if p.share, p.left = s, true; p.ready != nil {
		close(p.ready)
	}
}

// join has q asked, after this call began, and waits until the key is not busy.
func (e *engine) join(c *caller, q question) share {
	p := &place{caller: c}
	e.mu.Lock()
	l := e.lines[q]
	switch running := e.running(q); {
	case e.closed.Load():
		p.leave(share{answer: answer{err: ErrClosed}})
	case q.direct && running != nil && !c.view.After(running.view): // No fill will serve it later.
		p.leave(share{answer: plainMiss, lock: running})
	case l != nil:
		l.places = append(l.places, p)
	default:
		l, p.asked = &line{question: q, places: []*place{p}}, true
		e.lines[q] = l
		e.tasks.Add(1)
		e.mu.Unlock()
		e.readFirst(l, p)
		e.mu.Lock()
	}
	if p.left {
		e.mu.Unlock()
		return p.share
	}
	p.ready = make(chan struct{})
	e.mu.Unlock()
	if err := e.await(c, p.ready, func() bool { return e.review(l, p) }); err != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		p.leave(share{answer: answer{err: err}, waited: l.busy != nil})
	}
	return p.share
}

// review has a caller leave a busy line if its wait must end. It needs the engine's lock.
func (e *engine) review(l *line, p *place) (left bool) {
	if !p.left && l.busy != nil && e.mustStop(p.caller, l.question) {
		p.leave(share{answer: *l.busy, waited: true})
	}
	return p.left
}

// readFirst sends the first read, which does not wait, on its caller's goroutine. Later ones have a
// goroutine of their own, so that any caller can leave at once.
func (e *engine) readFirst(l *line, p *place) {
	panicked := true
	defer func() {
		if panicked { // As a hook may. The caller has gone, and must not be given a lock.
			e.mu.Lock()
			p.leave(share{})
			e.mu.Unlock()
		}
		if !e.endIfEmpty(l) {
			go e.readOn(l)
		}
	}()
	// A context ends a command before it is sent, and so loses no token, unless the client keeps its deadline.
	if _, hurried := p.ctx.Deadline(); !hurried || !e.keepsDeadlines {
		e.readFor(p.ctx, l, p.caller, 0)
	}
	panicked = false
}

// readOn reads until the line is empty.
func (e *engine) readOn(l *line) {
	wake := func() <-chan struct{} { return e.loadEnded(l.question) }
	read := func(wait time.Duration) (busy bool) {
		e.mu.Lock()
		for _, p := range l.places {
			p.asked = true
		}
		p := l.newest()
		if e.mu.Unlock(); p == nil || e.closed.Load() {
			return false
		}
		// Hooks see the values of a caller's context. Its end must not fail the others' read.
		e.readFor(context.WithoutCancel(p.ctx), l, p.caller, wait)
		return l.busy != nil
	}
	for !e.endIfEmpty(l) {
		if l.busy == nil {
			read(0)
		} else if !l.direct {
			e.siblings.park(e.lifetime, wake, read)
		} else if ended := wake(); ended == nil || !sleep(e.lifetime, ended, reviewEvery) {
			read(0)
		}
	}
}

func (e *engine) endIfEmpty(l *line) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if l.prune(); len(l.places) > 0 && !e.closed.Load() {
		return false
	}
	delete(e.lines, l.question)
	e.tasks.Done()
	return true
}

func (l *line) prune() { l.places = slices.DeleteFunc(l.places, func(p *place) bool { return p.left }) }

// newest returns the caller whose load would serve all that have asked: one that is in no
// transaction, or else the one whose transaction began last. It needs the engine's lock.
func (l *line) newest() (found *place) {
	l.prune()
	for _, p := range l.places {
		if p.asked && (found == nil || found.scope != nil && (p.scope == nil || p.view.After(found.view))) {
			found = p
		}
	}
	return found
}

// readFor sends one read, in the view of c, and shares out its answer.
func (e *engine) readFor(ctx context.Context, l *line, c *caller, wait time.Duration) {
	a := answer{status: statusBusy, time: directRetry}
	if !l.direct {
		sent := e.misses.sending(wait)
		a = e.ask(ctx, wait, c.scope.lag(sent, l.lag), l.question)[0]
		e.misses.answered(wait, sent, a)
	} else if e.loadEnded(l.question) == nil { // The line stands in for the lock.
		a = plainMiss
	}
	if unused := e.deliver(l, c, a); unused != nil {
		e.abandon(unused)
	}
}

// deliver returns the lock that the answer grants, if nobody is left to load.
func (e *engine) deliver(l *line, sender *caller, a answer) (unused *lock) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := share{answer: a, waited: l.busy != nil}
	switch l.busy = nil; a.status {
	case statusBusy:
		l.busy = &answer{status: statusBusy, time: a.time}
	case statusHit:
		s.discard = new(sync.Once)
	}
	if a.grantsLoad() {
		leader := l.newest()
		if leader == nil {
			return e.newLock(sender, &l.question, a)
		}
		won := e.newLock(leader.caller, &l.question, a)
		if leader.leave(share{answer: a, lock: won, leads: true, waited: s.waited}); a.status == statusMiss {
			s.lock = won
		}
		if l.direct {
			e.invite(won)
		}
	}
	for _, p := range l.places {
		if !e.review(l, p) && p.asked && l.busy == nil {
			p.leave(s)
		}
	}
	return nil
}

// invite has those that still wait in the server share the load of a caller that has stopped.
func (e *engine) invite(won *lock) {
	q := *won.question
	if q.direct, q.kind = false, (kind{}); e.lines[q] == nil || e.lines[q].busy == nil {
		return
	}
	for _, p := range e.lines[q].places {
		if p.kind() == won.question.kind && !p.view.After(won.view) {
			p.leave(share{answer: plainMiss, lock: won})
		}
	}
}

// tryLocks asks questions that nobody shares, in a pipeline that does not wait. It does so on
// another goroutine, which gives the tokens back if the caller has left.
func (e *engine) tryLocks(c *caller, questions ...question) ([]share, error) {
	if err := ended(c.ctx); err != nil {
		return nil, err
	}
	replies := make(chan []share)
	started := e.spawn(func() {
		var shares []share
		var won []*lock
		answers := e.ask(context.WithoutCancel(c.ctx), 0, c.scope.lag(time.Now(), c.policy.lag), questions...)
		e.mu.Lock()
		for i, a := range answers {
			if shares = append(shares, share{answer: a, leads: a.grantsLoad()}); a.grantsLoad() {
				shares[i].lock = e.newLock(c, &questions[i], a)
				won = append(won, shares[i].lock)
			}
		}
		e.mu.Unlock()
		select {
		case replies <- shares:
		case <-c.ctx.Done():
			e.abandon(won...)
		}
	})
	if !started {
		return nil, ErrClosed
	}
	select {
	case shares := <-replies:
		return shares, nil
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
}
