package cacheguard

import (
	"context"
	"errors"
	"slices"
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
			keys[i] = l.Key()
		}
		return loader(ctx, keys)
	}, options...)
}

// FetchManyWith is like [Typed.FetchMany], and gives the loader a [Load] for each key.
func (c *Typed[T]) FetchManyWith(ctx context.Context, keys []string, loader func(context.Context, []*Load) (map[string]T, error), options ...Option) (map[string]T, error) {
	e, s := c.engine, scopeOf(ctx)
	p, err := c.begin(options)
	if err != nil {
		return nil, err
	}
	names, seen := make([]string, 0, len(keys)), make(map[string]bool, len(keys))
	for _, key := range keys {
		if !seen[key] {
			seen[key], names = true, append(names, p.prefix+key)
		}
	}
	if err := runningIn(ctx).checkKeys(e, names...); err != nil {
		return nil, err
	}
	values := make(map[string]T, len(names))
	f := fetch[T]{caller: newCaller(ctx, p, s), engine: e, loader: manyKeys(loader), isBatch: true}
	for i, a := range e.readManyFresh(ctx, p, s, names) {
		if value, ok := hit[T](ctx, p, names[i], a); ok {
			values[p.bare(names[i])] = value
		} else {
			f.add(names[i], a)
		}
	}
	f.run()
	for _, w := range f.wants {
		if w.err == nil {
			values[p.bare(w.key)] = w.value
		} else if err == nil && !errors.Is(w.err, ErrNotFound) {
			err = w.err
		}
	}
	return values, err
}

func manyKeys[T any](loader func(context.Context, []*Load) (map[string]T, error)) batchLoader[T] {
	return func(ctx context.Context, loads []*Load, results []result[T]) error {
		rows, err := loader(ctx, slices.Clone(loads))
		if errors.Is(err, ErrNotFound) { // It may have stopped at one key, before rows that do exist.
			return invalid("a loader of many keys must leave out those that have no row, but returned %q", err)
		} else if err != nil {
			return err
		}
		for key := range rows {
			if !runningIn(ctx).keys[loads[0].policy.prefix+key] {
				return invalid("a loader of many keys returned %q, which was not asked for: it must answer by key, as in %q", key, loads[0].Key())
			}
		}
		for i, l := range loads {
			var found bool
			if results[i].value, found = rows[l.Key()]; !found {
				results[i].err = ErrNotFound
			}
		}
		return nil
	}
}
