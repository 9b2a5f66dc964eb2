package cacheguard

import "context"

// A Row is one key's part in [Typed.PutMany].
type Row[T any] struct {
	Key   string
	Value T
	// NotFound stores that there is no such row, in place of Value.
	NotFound bool
	// Options override those of the call, as with the row's own tags or version.
	Options []Option
}

// Put stores a value, and voids any load of the key that is in flight. A version below the key's
// floor stores nothing, and is no error.
//
// Inside a [Transaction] the value is stored after the commit, unless another writer has changed
// the key meanwhile. Outside one, two writers can reach Redis in another order than they committed
// in, so give [WithVersion], or invalidate instead. A put that gets no answer is never sent again:
// the cache invalidates its key.
func (c *Typed[T]) Put(ctx context.Context, key string, value T, options ...Option) error {
	return c.PutMany(ctx, []Row[T]{{Key: key, Value: value}}, options...)
}

// PutMany is like [Typed.Put] for each row, in a pipeline. If a row is invalid, none is stored. If
// Redis fails, some may be.
func (c *Typed[T]) PutMany(ctx context.Context, rows []Row[T], options ...Option) error {
	p, err := c.begin(options)
	if err != nil {
		return err
	}
	writes := make([]write, len(rows))
	for i, row := range rows {
		own, err := override[T](p, row.Options)
		if err != nil {
			return err
		}
		var data *string
		key := p.prefix + row.Key
		if !row.NotFound {
			encoded, _, err := encode(own, key, row.Value)
			if err != nil {
				return p.failed(ctx, key, err)
			}
			data = &encoded
		}
		writes[i] = write{target: target{name: key}, invalidation: invalidation{version: own.version}, put: writeArgs(own, key, data)}
	}
	if scopeOf(ctx).open(c.engine, writes...) {
		return nil
	}
	key, err := c.engine.outbox.send(ctx, writes, true)
	return p.failed(ctx, key, err)
}

// writeArgs returns the command that stores data, or the null marker if that is nil. It has no version yet.
func writeArgs(p *policy, key string, data *string) []any {
	args := make([]any, 0, 8+len(p.tags))
	switch {
	case data == nil:
		if args = append(args, "cache.setnull", key); p.nullTTL > 0 {
			if args = append(args, millis(p.nullTTL)); p.nullJitter != "" {
				args = append(args, p.nullJitter)
			}
		}
	default:
		if args = append(args, "cache.setjitter", key, *data, millis(p.ttl)); p.jitter != "" {
			args = append(args, p.jitter)
		}
		if p.stale > 0 {
			args[0] = "cache.logicalset"
			args = append(args, "stale", millis(p.stale))
		}
	}
	if len(p.tags) > 0 {
		args = append(args, "tags", len(p.tags))
		for _, tag := range p.tags {
			args = append(args, p.prefix+tag)
		}
	}
	return args
}
