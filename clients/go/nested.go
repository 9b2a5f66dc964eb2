package cacheguard

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A running is a loader's call, which its context carries. Without it, a loader that fetched its
// own key would wait for itself, or get the stale value and store that as fresh.
type running struct {
	outer *running

	mu    sync.Mutex
	loads map[string]*Load // Nil once the loader has returned.
	inner []*Load          // Of the fetches of its own keys.
}

type runningKey struct{ engine *engine }

// runLoader calls loader, and adds to loads what the loaders inside it have said of their keys.
func runLoader[T any](ctx context.Context, e *engine, loads []*Load, loader batchLoader[T]) (map[string]T, error) {
	r := &running{loads: make(map[string]*Load, len(loads))}
	r.outer, _ = ctx.Value(runningKey{e}).(*running)
	for _, l := range loads {
		r.loads[l.key] = l
	}
	defer r.end()
	return loader(context.WithValue(ctx, runningKey{e}, r), slices.Clone(loads))
}

func (r *running) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, inner := range r.inner {
		l := r.loads[inner.key]
		for _, tag := range inner.policy.tags {
			if !slices.Contains(l.policy.tags, tag) {
				l.AddTags(tag)
			}
		}
		if l.policy.version == noVersion {
			l.policy.version = inner.policy.version
		}
		l.skip, l.err = l.skip || inner.skip, errors.Join(l.err, inner.err)
	}
	r.loads, r.inner = nil, nil
}

// loaderOf returns the loader around ctx that is loading key, if there is one, and the key's floor.
func (e *engine) loaderOf(ctx context.Context, key string) (_ *running, floor int64) {
	for r, _ := ctx.Value(runningKey{e}).(*running); r != nil; r = r.outer {
		r.mu.Lock()
		l := r.loads[key]
		r.mu.Unlock()
		if l != nil {
			return r, l.floor
		}
	}
	return nil, noVersion
}

// loadNested calls loader for the keys that a loader around ctx is loading, and which that one will
// store. It returns their results, and the other fetches.
func loadNested[T any](ctx context.Context, fetches []*fetch[T], loader batchLoader[T]) (results map[string]result[T], others []*fetch[T]) {
	var loads []*Load
	var outers []*running
	for _, f := range fetches {
		if r, floor := f.engine.loaderOf(ctx, f.question.key); r != nil {
			loads, outers = append(loads, &Load{key: f.question.key, floor: floor, policy: *f.policy}), append(outers, r)
		} else {
			others = append(others, f)
		}
	}
	if len(loads) == 0 {
		return nil, others
	}
	rows, err := loader(ctx, slices.Clone(loads))
	results = make(map[string]result[T], len(loads))
	for i, l := range loads {
		switch value, found := rows[l.key]; {
		case err != nil:
			results[l.key] = result[T]{err: err}
		case found:
			results[l.key] = result[T]{value: value}
		default:
			results[l.key] = result[T]{err: ErrNotFound}
		}
		r := outers[i]
		r.mu.Lock()
		if r.loads != nil {
			r.inner = append(r.inner, l)
		}
		r.mu.Unlock()
	}
	return results, others
}
