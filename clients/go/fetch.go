package cacheguard

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxCorrupt is how many stored values one call replaces because it cannot decode them. After
// that, something else keeps writing the key, and the caller loads for itself.
const maxCorrupt = 3

// Fetch returns the key's value. If there is none, one caller runs its loader, on its own
// goroutine and with its own context, and the others wait for that result. If that caller's
// context ends, one of the others loads instead.
//
// A loader returns [ErrNotFound] if there is no such row, and that is cached too. Any other error
// is a failure of the database: Fetch returns it, or the stale value if there is one, and for the
// key's backoff callers with nothing to serve get a [ShedError].
//
// Each caller gets a value of its own, as decoded by the codec.
func (c *Typed[T]) Fetch(ctx context.Context, key string, loader func(context.Context) (T, error), options ...Option) (T, error) {
	value, f, err := c.fresh(ctx, key, options)
	if f == nil {
		return value, err
	}
	return f.run(oneKey(func(ctx context.Context, _ *Load) (T, error) { return loader(ctx) }))
}

// FetchWith is like [Typed.Fetch], for a loader that needs the key's floor, gives tags or a
// version, or may keep its result out of the cache.
func (c *Typed[T]) FetchWith(ctx context.Context, key string, loader func(context.Context, *Load) (T, error), options ...Option) (T, error) {
	value, f, err := c.fresh(ctx, key, options)
	if f == nil {
		return value, err
	}
	return f.run(oneKey(loader))
}

func oneKey[T any](loader func(context.Context, *Load) (T, error)) batchLoader[T] {
	return func(ctx context.Context, loads []*Load) (map[string]T, error) {
		value, err := loader(ctx, loads[0])
		return map[string]T{loads[0].key: value}, err
	}
}

// fresh is all that a hit runs. Otherwise it returns the rest of the fetch, or an error.
func (c *Typed[T]) fresh(ctx context.Context, key string, options []Option) (value T, _ *fetch[T], err error) {
	e := c.engine
	p, err := c.begin(options)
	if err != nil {
		return value, nil, err
	}
	if e.isDown(ctx, p, key) {
		return value, newFetch[T](ctx, e, p, key).direct(), nil
	}
	cmd := freshCmd(ctx, p, key)
	if err = e.client.Process(ctx, e.onPrimary(cmd)); err == nil {
		if value, err = decodeReply[T](p, key, cmd); err == nil {
			p.emit(ctx, Event{Kind: EventHit, Key: key})
			return value, nil, nil
		}
	}
	f := newFetch[T](ctx, e, p, key)
	if err = f.notFresh(cmd, err); err != nil {
		return value, nil, p.failed(ctx, key, err)
	}
	return value, f, nil
}

// A fetch is one caller's search for a key that was not a hit.
type fetch[T any] struct {
	ctx      context.Context
	engine   *engine
	policy   *policy
	question question
	deadline time.Time // Of its wait.
	alone    bool
	corrupt  *string
	corrupts int
	counted  bool // As a hit or a miss.
}

func newFetch[T any](ctx context.Context, e *engine, p *policy, key string) *fetch[T] {
	return &fetch[T]{ctx: ctx, engine: e, policy: p, question: newQuestion(p, key), deadline: time.Now().Add(p.maxWait)}
}

func (f *fetch[T]) direct() *fetch[T] {
	f.question = question{key: f.question.key, direct: f.policy.directLoads}
	return f
}

// notFresh decides how to go on after CACHE.FRESH, or the decoding of its value, gave err. It
// returns an error if there is no way.
func (f *fetch[T]) notFresh(cmd *redis.StringCmd, err error) error {
	e, key := f.engine, f.question.key
	if errors.Is(err, ErrCodec) {
		f.noteCorrupt(cmd.Val(), err)
		return nil
	}
	if interrupted(err) {
		return nil
	}
	if err = e.explain(f.ctx, key, err); err != nil && e.goesDirect(f.ctx, f.policy, key, err) {
		f.direct()
		return nil
	}
	return err
}

func (f *fetch[T]) noteCorrupt(value string, err error) {
	f.policy.warn(f.ctx, "loading a key again, because its value cannot be decoded", f.question.key, err)
	f.corrupt = &value
	if f.corrupts++; f.corrupts > maxCorrupt {
		f.question, f.alone = question{key: f.question.key, direct: max(f.policy.directLoads, maxParked)}, true
	}
}

func (f *fetch[T]) count(kind EventKind) {
	if !f.counted {
		f.counted = true
		f.policy.emit(f.ctx, Event{Kind: kind, Key: f.question.key})
	}
}

func (f *fetch[T]) run(loader batchLoader[T]) (T, error) {
	if results, _ := loadNested(f.ctx, []*fetch[T]{f}, loader); results != nil {
		r := results[f.question.key]
		return r.value, r.err
	}
	return f.runShared(loader)
}

func (f *fetch[T]) runShared(loader batchLoader[T]) (T, error) {
	for {
		o := f.share()
		if o.hold != nil {
			r := lead(f.ctx, o.hold, []*fetch[T]{f}, loader)[f.question.key]
			return r.value, r.err
		}
		if r, done := f.take(o); done {
			return r.value, r.err
		}
	}
}

// share waits for the outcome of a locking read.
func (f *fetch[T]) share() outcome {
	c := &caller{ctx: f.ctx, policy: f.policy, deadline: f.deadline, corrupt: f.corrupt}
	q := f.question
	if f.alone {
		q.only = c
	}
	if q.direct > 0 {
		q.depth = directDepth(f.ctx)
	}
	began := time.Now()
	o := f.engine.share(c, q)
	if o.waited {
		f.count(EventMiss)
		f.policy.emit(f.ctx, Event{Kind: EventWait, Key: q.key, Duration: time.Since(began)})
	}
	return o
}

// take turns an outcome that has no token into the caller's result, unless it must ask again.
func (f *fetch[T]) take(o outcome) (r result[T], done bool) {
	ctx, p, key := f.ctx, f.policy, f.question.key
	switch {
	case o.again || o.pass:
		f.alone = f.alone || o.pass
		return r, false
	case o.err != nil && (o.loaded || o.err == ctx.Err()):
		r.err = o.err
	case o.err != nil:
		if f.engine.goesDirect(ctx, p, key, o.err) {
			f.direct().deadline = time.Now().Add(p.maxWait)
			return r, false
		}
		r.err = p.failed(ctx, key, o.err)
	case o.status == statusAbsent:
		f.count(EventHit)
		r.err = ErrNotFound
	case o.status == statusHit:
		if r.value, r.err = decode[T](p.codec, key, []byte(o.value)); r.err != nil {
			f.noteCorrupt(o.value, r.err)
			return r, false
		}
		f.count(EventHit)
	default:
		f.count(EventMiss)
		shed := o.shed()
		p.emit(ctx, Event{Kind: EventShed, Key: key, Err: shed})
		if fallback, ok := p.fallback.(func(context.Context, string, *ShedError) (T, error)); ok {
			r.value, r.err = fallback(ctx, key, shed)
		} else {
			r.err = shed
		}
	}
	return r, true
}

// lead loads or refreshes the hold's keys, and returns their results. The fetches are in the order
// of the hold's locks.
func lead[T any](ctx context.Context, h *hold, fetches []*fetch[T], loader batchLoader[T]) map[string]result[T] {
	handedOn := false
	defer func() {
		if !handedOn { // The codec or the event callback has panicked.
			h.abandon()
		}
	}()
	p := h.policy
	stored := map[string]result[T]{}
	for i, l := range h.locks {
		if l.status == statusHit {
			if value, err := decode[T](p.codec, l.key, []byte(l.value)); err == nil {
				fetches[i].count(EventHit)
				stored[l.key] = result[T]{value: value}
			} else {
				p.warn(ctx, "loading a key again, because its value cannot be decoded", l.key, err)
			}
		}
		fetches[i].count(EventMiss)
	}
	handedOn = true
	if p.refreshes > 0 && len(stored) == len(h.locks) {
		refresh(h, loader)
		return stored
	}
	results := load(ctx, h, loader)
	logged := false
	for key, stale := range stored {
		if r := results[key]; r.failed {
			if results[key] = stale; !logged {
				logged = true
				p.log(ctx, "serving a stale value: its refresh failed", key, r.err)
			}
		}
	}
	return results
}
