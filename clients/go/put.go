package cacheguard

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// A Row is one key's part in [Typed.PutMany].
type Row[T any] struct {
	Key   string
	Value T
	// NotFound stores that there is no such row, in place of Value.
	NotFound bool
	// Options override those of the call, as with the row's own tags or version.
	Options []Option
}

// Put stores a value, and voids any load of the key that is in flight. Two writers can reach Redis
// in another order than they committed in, so give [WithVersion], or invalidate instead. A version
// below the key's floor stores nothing, and is no error.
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
	cmds := make([]redis.Cmder, len(rows))
	for i, row := range rows {
		own, err := override[T](p, row.Options)
		if err != nil {
			return err
		}
		var data *string
		if !row.NotFound {
			encoded, err := encode(own.codec, row.Key, row.Value)
			if err != nil {
				return p.failed(ctx, row.Key, err)
			}
			data = &encoded
		}
		cmds[i] = redis.NewCmd(ctx, writeArgs(own, row.Key, data)...)
	}
	c.engine.send(ctx, cmds...)
	for i, cmd := range cmds {
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return p.failed(ctx, rows[i].Key, c.engine.explain(ctx, rows[i].Key, err))
		}
	}
	return nil
}

// writeArgs returns the command that stores data, or the null marker if that is nil.
func writeArgs(p *policy, key string, data *string) []any {
	args := make([]any, 0, 13+len(p.tags))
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
	if p.version != noVersion {
		args = append(args, "version", p.version)
	}
	if len(p.tags) > 0 {
		args = append(args, "tags", len(p.tags))
		for _, tag := range p.tags {
			args = append(args, tag)
		}
	}
	return args
}
