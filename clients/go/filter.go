package cacheguard

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// A Filter is a Bloom filter of the rows that exist, for [WithGuard]. It lets every key pass until
// its first Rebuild has finished. It is safe for concurrent use, and needs no closing.
type Filter struct {
	*server
	name string
}

// NewFilter returns the filter that is stored under the key name. Of the options, only [WithPrefix]
// applies to it.
func NewFilter(client redis.UniversalClient, name string, options ...Option) *Filter {
	var p policy
	for _, option := range options {
		_ = option(&p) // That one cannot fail.
	}
	return &Filter{newServer(client), p.prefix + name}
}

// Add records new rows. Call it after their commit, and before it too if they must never be
// reported missing in between. It is sent and repeated as [Typed.Invalidate] is. After an error
// the guard may reject these rows, until they are added or the filter is deleted or rebuilt.
func (f *Filter) Add(ctx context.Context, items ...string) error {
	for len(items) > 0 {
		part := items[:min(len(items), pipelineLength)]
		items = items[len(part):]
		args := append(make([]any, 0, 2+len(part)), "cache.bfmadd", f.name)
		for _, item := range part {
			args = append(args, item)
		}
		var cmd *redis.Cmd
		err := insist(ctx, nil, func(ctx context.Context) (err error) {
			cmd, err = f.do(ctx, f.name, args...)
			return err
		})
		if err != nil {
			return err
		}
		replies, _ := cmd.Slice()
		for _, reply := range replies {
			if err, refused := reply.(error); refused {
				return fmt.Errorf("cacheguard: the filter %q refused an item: %w", f.name, err)
			}
		}
	}
	return nil
}

// Rebuild replaces the filter with one that has the given items and those added meanwhile, sized
// for capacity items at errorRate, such as 0.001. If it fails, the old filter stays in service.
//
// items is an iter.Seq2[string, error]. It must start its scan only when it is called, and scan
// the primary database. Otherwise a row committed just before could be left out.
func (f *Filter) Rebuild(ctx context.Context, errorRate float64, capacity int, items func(yield func(string, error) bool)) error {
	cmd, err := f.do(ctx, f.name, "cache.bfrebuild", f.name, "begin", errorRate, capacity)
	if err != nil {
		return err
	}
	token, committed := cmd.Val(), false
	defer func() {
		if !committed { // If this fails too, the next rebuild supersedes the open one.
			_, _ = f.do(context.WithoutCancel(ctx), f.name, "cache.bfrebuild", f.name, "abort", token)
		}
	}()

	part := make([]string, 0, pipelineLength)
	items(func(item string, scanErr error) bool {
		if part = append(part, item); err == nil && scanErr != nil {
			err = scanErr
		} else if err == nil && len(part) == pipelineLength {
			err, part = f.Add(ctx, part...), part[:0]
		}
		return err == nil && ctx.Err() == nil
	})
	if err == nil {
		err = ctx.Err() // A scan may end early, and in silence, when its context does.
	}
	if err == nil {
		err = f.Add(ctx, part...)
	}
	if err == nil {
		_, err = f.do(ctx, f.name, "cache.bfrebuild", f.name, "commit", token)
	}
	committed = err == nil
	return err
}
