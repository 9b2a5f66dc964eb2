package cacheguard

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// FetchMany returns the values of those keys that have rows. The keys need no common slot.
//
// The loader is called once, with the missing keys that nobody else is loading, and a gate counts
// that as one query. It leaves out the keys that have no row, and a key that it was not given is an
// error. FetchMany stores those results before it waits for the other keys, and calls the loader
// again only for keys that it then has to take over.
//
// With an error, which is that of the first key to have one, the map still has the other values.
func (c *Typed[T]) FetchMany(ctx context.Context, keys []string, loader func(ctx context.Context, keys []string) (map[string]T, error), options ...Option) (map[string]T, error) {
	return c.FetchManyWith(ctx, keys, func(ctx context.Context, loads []*Load) (map[string]T, error) {
		keys := make([]string, len(loads))
		for i, l := range loads {
			keys[i] = l.key
		}
		return loader(ctx, keys)
	}, options...)
}

// FetchManyWith is like [Typed.FetchMany], and gives the loader a [Load] for each key.
func (c *Typed[T]) FetchManyWith(ctx context.Context, keys []string, loader func(context.Context, []*Load) (map[string]T, error), options ...Option) (map[string]T, error) {
	p, err := c.begin(options)
	if err != nil {
		return nil, err
	}
	outer := runningIn(ctx)
	for _, key := range keys {
		if err := outer.checkKey(c.engine.identity, key); err != nil {
			return nil, err
		}
	}
	b := batch[T]{ctx: ctx, engine: c.engine, policy: p, scope: scopeOf(ctx), values: make(map[string]T, len(keys)), errs: map[string]error{}}
	b.loader = func(ctx context.Context, loads []*Load, results []result[T]) error {
		rows, err := loader(ctx, slices.Clone(loads))
		if errors.Is(err, ErrNotFound) { // It may have stopped at one key, before rows that do exist.
			return invalid("a loader of many keys must leave out those that have no row, but returned %q", err)
		} else if err != nil {
			return err
		}
		for key := range rows {
			if !runningIn(ctx).has(key) {
				return invalid("a loader of many keys returned %q, which was not asked for: it must answer by key, as in %q", key, loads[0].key)
			}
		}
		for i, l := range loads {
			var found bool
			if results[i].value, found = rows[l.key]; !found {
				results[i].err = ErrNotFound
			}
		}
		return nil
	}
	b.readFresh(keys)
	for wait := false; len(b.pending) > 0; wait = true {
		b.round(wait)
	}
	for _, key := range keys {
		if err := b.errs[key]; err != nil {
			return b.values, err
		}
	}
	return b.values, nil
}

// A batch is one call of FetchMany.
type batch[T any] struct {
	ctx     context.Context
	engine  *engine
	policy  *policy
	scope   *scope
	loader  batchLoader[T]
	pending []*fetch[T]
	values  map[string]T
	errs    map[string]error
}

func (b *batch[T]) finish(key string, r result[T]) {
	if r.unstored {
		taint(b.ctx)
	}
	if r.err == nil {
		b.values[key] = r.value
	} else if !errors.Is(r.err, ErrNotFound) {
		b.errs[key] = r.err
	}
}

func (b *batch[T]) readFresh(keys []string) {
	ctx, e, p := b.ctx, b.engine, b.policy
	reads := make(map[string]*redis.StringCmd, len(keys))
	asked := make([]string, 0, len(keys))
	cmds := make([]redis.Cmder, 0, len(keys))
	for _, key := range keys {
		if _, seen := reads[key]; seen {
			continue
		}
		if f := bypass[T](ctx, e, p, b.scope, key); f != nil {
			reads[key], b.pending = nil, append(b.pending, f)
			continue
		}
		reads[key] = freshCmd(ctx, key, margin(p, b.scope))
		asked, cmds = append(asked, key), append(cmds, reads[key])
	}
	e.read(ctx, cmds...)
	for _, key := range asked {
		err := reads[key].Err()
		if err == nil {
			var value T
			if value, err = decodeReply[T](p, key, reads[key]); err == nil {
				b.values[key] = value
				p.emit(ctx, Event{Kind: EventHit, Key: key})
				continue
			}
		}
		if unknownCommand(err) { // One diagnosis does for all the keys.
			b.errs[key], b.pending = p.failed(ctx, key, e.explain(ctx, key, err)), nil
			return
		}
		f := newFetch[T](ctx, e, p, b.scope, key)
		if err = f.notFresh(reads[key], err); err != nil {
			b.errs[key] = p.failed(ctx, key, err)
		} else {
			b.pending = append(b.pending, f)
		}
	}
}

// round locks what it can of the pending keys, and loads those in one query. With wait, it first
// waits for one key. It holds no lock meanwhile, so two batches never wait for each other.
func (b *batch[T]) round(wait bool) {
	var cached, direct []*fetch[T]
	id := randomID()
	for _, f := range b.pending {
		if f.question.direct > 0 || private(b.policy, b.scope) {
			direct = append(direct, f)
		} else {
			f.question.batch = id
			cached = append(cached, f)
		}
	}
	if len(cached) == 0 {
		b.pending = nil
		b.loadDirectly(direct)
		return
	}
	b.pending = direct

	var h *hold
	var held []*fetch[T]
	if first := cached[0]; wait {
		cached = cached[1:]
		if o := first.share(); o.hold != nil {
			h, held = o.hold, append(held, first)
		} else {
			b.take(first, o)
		}
	}
	answers, h := b.lock(h, cached)
	// If the first key is loaded without its lock, the others have waited as long as it has.
	tokenless := h != nil && h.locks[0].token == ""
	var unlocked []*fetch[T]
	for i, f := range cached {
		if answers[i].token != "" {
			held = append(held, f)
		} else if tokenless && answers[i].status == statusBusy {
			unlocked = append(unlocked, f)
		}
	}
	if h != nil {
		began := time.Now()
		b.load(h, held, unlocked)
		for _, f := range append(cached, direct...) { // Its own load is no part of a caller's wait.
			f.deadline = f.deadline.Add(time.Since(began))
		}
	} else if len(held) > 0 { // The caller left while it held the first key.
		b.finish(held[0].question.key, result[T]{err: answers[0].err})
	}
	for i, f := range cached {
		switch a := answers[i]; {
		case a.token != "" || a.status == statusBusy && tokenless:
		case a.status == statusBusy && (!wait || !b.policy.shedAtMaxWait || time.Now().Before(f.deadline)):
			f.count(EventMiss)
			b.pending = append(b.pending, f)
		default:
			b.take(f, outcome{answer: a})
		}
	}
}

// load makes one query of the keys that h holds, and of more that have no lock.
func (b *batch[T]) load(h *hold, held, unlocked []*fetch[T]) {
	locks := make([]lock, len(unlocked))
	for i, f := range unlocked {
		locks[i] = lock{f.question.key, answer{status: statusMiss, floor: noVersion}}
	}
	h.add(locks)
	fetches := append(slices.Clip(held), unlocked...)
	for i, r := range lead(b.ctx, h, fetches, b.loader) {
		b.finish(fetches[i].question.key, r)
	}
}

func (b *batch[T]) take(f *fetch[T], o outcome) {
	if r, done := f.take(o); done {
		b.finish(f.question.key, r)
	} else {
		b.pending = append(b.pending, f)
	}
}

// lock sends the fetches' locking reads, and adds the locks that they win to h, or to a new hold if
// that is nil. It does so on another goroutine, which unlocks them if the caller has left.
func (b *batch[T]) lock(h *hold, fetches []*fetch[T]) ([]answer, *hold) {
	if len(fetches) == 0 {
		return nil, h
	}
	e := b.engine
	questions := make([]question, len(fetches))
	var corrupt []string
	for i, f := range fetches {
		if questions[i] = f.question; f.corrupt != nil {
			corrupt, f.corrupt = append(corrupt, f.question.key), nil
		}
	}
	type reply struct {
		answers []answer
		hold    *hold
	}
	replies := make(chan reply)
	left := make(chan struct{})
	defer close(left)
	task := func() {
		ctx := context.WithoutCancel(b.ctx)
		e.discard(ctx, corrupt)
		r := reply{e.ask(ctx, 0, b.scope.lag(time.Now(), b.policy.lag), questions...), h}
		var locks []lock
		for i, a := range r.answers {
			if a.token != "" {
				locks = append(locks, lock{questions[i].key, a})
			}
		}
		if h != nil {
			h.add(locks)
		} else if len(locks) > 0 {
			r.hold = e.newHold(ctx, b.policy, b.scope, locks...).adopt()
		}
		select {
		case replies <- r:
		case <-left:
			if r.hold != nil {
				r.hold.abandon()
			}
		}
	}
	err := ended(b.ctx)
	if err == nil && !e.spawn(task) {
		err = ErrClosed
	}
	if err == nil {
		select {
		case r := <-replies:
			return r.answers, r.hold
		case <-b.ctx.Done():
			err = b.ctx.Err()
		}
	}
	if h != nil {
		h.abandon()
	}
	answers := make([]answer, len(fetches))
	for i := range answers {
		answers[i].err = err
	}
	return answers, nil
}

// discard deletes the keys whose values could not be decoded. If that fails, they are read again.
func (e *engine) discard(ctx context.Context, corrupt []string) {
	var cmds []redis.Cmder
	for _, key := range corrupt {
		cmds = append(cmds, redis.NewCmd(ctx, "cache.invalidate", key))
	}
	e.send(ctx, cmds...)
}

// loadDirectly makes one direct load of the keys. It shares that load with no other caller.
func (b *batch[T]) loadDirectly(fetches []*fetch[T]) {
	first := fetches[0]
	first.alone = true
	o := first.share()
	if o.hold == nil {
		for _, f := range fetches {
			b.take(f, o)
		}
		return
	}
	b.load(o.hold, fetches[:1], fetches[1:])
}
