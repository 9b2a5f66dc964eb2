package cacheguard

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// renewalTick is how often a cache that has locks looks for those that are due. Most end long
	// before that, and a timer for each would slow every miss.
	renewalTick = 25 * time.Millisecond
	// The answer that starts a refresh tells its value's time, and not its lock's. So a refresh's
	// lock is renewed soon, for a time of our choosing.
	refreshLockTime = 3 * time.Second
)

// A lock is the right to load one key. It is renewed until max-load, and its token is given back
// exactly once. That of a direct load has no token.
type lock struct {
	*caller
	*question
	token    string
	floor    int64
	won      time.Time
	view     time.Time // When the loader's view of the database began, at the earliest.
	time     time.Duration
	due      time.Time // Of its next renewal.
	returned atomic.Bool

	outcome answer // For the callers that share the load.
	done    chan struct{}
}

// newLock needs the engine's lock, and one of its tasks.
func (e *engine) newLock(c *caller, q *question, a answer) *lock {
	now := time.Now()
	l := &lock{
		caller: c, question: q, token: a.token, floor: a.floor, won: now, view: c.scope.viewAt(now),
		time: refreshLockTime, due: now.Add(renewalTick), done: make(chan struct{}),
	}
	if a.status == statusMiss && a.time > 0 {
		l.time, l.due = a.time, now.Add(a.time/3-renewalTick)
	}
	if e.locks[q.key] = append(e.locks[q.key], l); !e.renewing {
		e.renewing = true
		e.tasks.Add(1)
		go e.renewLocks()
	}
	return l
}

// running returns the load in this process that q would wait for. It needs the engine's lock.
func (e *engine) running(q question) *lock {
	for _, l := range e.locks[q.key] {
		if q.direct && *l.question == q || !q.direct && l.token != "" {
			return l
		}
	}
	return nil
}

// loadEnded returns a channel that is closed when that load ends, or nil if there is none.
func (e *engine) loadEnded(q question) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := e.running(q); l != nil {
		return l.done
	}
	return nil
}

// allLocks also ends the renewals if there is none.
func (e *engine) allLocks() (all []*lock) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, locks := range e.locks {
		all = append(all, locks...)
	}
	e.renewing = len(all) > 0
	return all
}

// renewLocks goes on after the server has replied that a lock is void, because a gate counts the
// load as alive only while it is renewed.
func (e *engine) renewLocks() {
	defer e.tasks.Done()
	for sleep(e.lifetime, nil, renewalTick) {
		locks, now := e.allLocks(), time.Now()
		if len(locks) == 0 {
			return
		}
		var cmds []redis.Cmder
		var ctx context.Context
		for _, l := range locks {
			if now.Sub(l.won) >= l.policy.maxLoad {
				e.finish(l, answer{})
			} else if l.token != "" && now.After(l.due) && !l.returned.Load() {
				ctx, l.due = context.WithoutCancel(l.ctx), now.Add(l.time/3-renewalTick)
				cmds = append(cmds, redis.NewCmd(ctx, "cache.renew", l.key, l.token, millis(l.time)))
			}
		}
		if cmds != nil {
			e.spawn(func() {
				e.send(ctx, cmds...)
				e.policy.report(ctx, "could not renew a lock", cmds)
			})
		}
	}
}

// finish gives the callers that share a load their outcome, unless they have one.
func (e *engine) finish(l *lock, outcome answer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	locks := e.locks[l.key]
	if i := slices.Index(locks, l); i >= 0 {
		if e.locks[l.key] = slices.Delete(locks, i, i+1); len(locks) == 1 {
			delete(e.locks, l.key)
		}
		l.outcome = outcome
		close(l.done)
	}
}

// An ending is the command that gives a lock's token back, and the outcome of its load. With no
// status, the callers that shared the load ask again.
type ending struct {
	lock    *lock
	command []any
	outcome answer
}

func (l *lock) unlock(outcome answer, how ...any) ending {
	return ending{l, append([]any{"cache.unlock", l.key, l.token}, how...), outcome}
}

// fill stores data, or the null marker if that is nil, as loaded by a caller in the scope s.
func (l *lock) fill(p *policy, s *scope, data *string) ending {
	outcome := answer{status: statusAbsent}
	if data != nil {
		outcome = answer{status: statusHit, value: *data}
	}
	lag := s.lag(l.won, p.lag)
	if lag > maxShort {
		return l.unlock(outcome, "pass")
	}
	args := append(withVersion(writeArgs(p, l.key, data), p.version), "token", l.token)
	if lag > 0 {
		args = append(args, "lag", millis(lag))
	}
	return ending{l, args, outcome}
}

// abandon leaves the loads to other callers, unless they have ended.
func (e *engine) abandon(locks ...*lock) {
	var endings []ending
	for _, l := range locks {
		if !l.returned.Load() {
			endings = append(endings, l.unlock(answer{}))
		}
	}
	e.giveBack(endings)
}

// giveBack sends the endings, and notes in each outcome whether it is stored as fresh. It only logs
// errors: the loader's result matters more to the caller than a fault in Redis.
func (e *engine) giveBack(endings []ending) {
	if len(endings) == 0 {
		return
	}
	ctx := context.WithoutCancel(endings[0].lock.ctx)
	var cmds, unlocks []redis.Cmder
	var sent []*ending
	for i := range endings {
		end := &endings[i]
		if end.outcome.unstored = true; !end.lock.returned.Swap(true) {
			defer func() { e.finish(end.lock, end.outcome) }()
			if end.lock.token != "" {
				cmds, sent = append(cmds, redis.NewIntCmd(ctx, end.command...)), append(sent, end)
			}
		}
	}
	e.send(ctx, cmds...)
	endings[0].lock.policy.report(ctx, "could not give a token back", cmds)

	for i, end := range sent {
		if ttl, err := cmds[i].(*redis.IntCmd).Result(); end.command[0] != "cache.unlock" {
			// After an error, such as OOM, the lock and its place in a gate are still held.
			if end.outcome.unstored = err != nil || ttl == 0; err != nil && !errors.Is(err, redis.Nil) {
				unlocks = append(unlocks, redis.NewCmd(ctx, end.lock.unlock(answer{}).command...))
			}
		}
	}
	if later := unlocks; later != nil { // The caller may have paid one timeout already.
		e.spawn(func() { e.send(ctx, later...) })
	}
}
