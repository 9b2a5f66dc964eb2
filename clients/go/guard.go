package cacheguard

import (
	"context"
	"fmt"
	"time"
)

const guardCheckEvery = 5 * time.Second

// A guardSource is how to rebuild a guard's filter.
type guardSource struct {
	errorRate float64
	capacity  int
	items     func(context.Context, func(string, error) bool)
}

// checkSource follows a guarded load that found no row, which a filter that guards makes rare.
func (e *engine) checkSource(ctx context.Context, p *policy) {
	if p.guard == nil {
		return
	}
	name := p.guard.name
	e.mu.Lock()
	due := time.Since(e.guardChecks[name]) >= guardCheckEvery
	if due {
		e.guardChecks[name] = time.Now()
	}
	if e.mu.Unlock(); !due {
		return
	}
	e.spawn(func() {
		ctx, stop := detach(ctx, e.lifetime)
		defer stop()
		if err := e.rebuildGuard(ctx, p); err != nil && !e.closed.Load() {
			p.warn(ctx, "could not rebuild a guard's filter", name, err)
		}
	})
}

func (e *engine) rebuildGuard(ctx context.Context, p *policy) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrPanicked, cause)
		}
	}()
	filter, source := p.guard, p.source
	if needed, err := filter.needsRebuild(ctx); !needed {
		return err
	}
	// A rebuild supersedes one that is open, so processes would undo each other's without a lock.
	key := filter.name + ":rebuild"
	a := e.ask(context.WithoutCancel(ctx), 0, 0, question{key: key})[0]
	if a.token == "" {
		return a.err
	}
	unlimited := *p
	unlimited.maxLoad = maxDuration
	defer e.newHold(ctx, &unlimited, nil, lock{key, a}).adopt().abandon()
	if needed, err := filter.needsRebuild(ctx); !needed { // The lock's last holder may have done it.
		return err
	}
	return filter.Rebuild(ctx, source.errorRate, source.capacity, func(yield func(string, error) bool) { source.items(ctx, yield) })
}

func (f *Filter) needsRebuild(ctx context.Context) (bool, error) {
	fields, err := f.inspect(ctx, f.name)
	// A filter that is not renewed belongs to a change log's follower, which is behind.
	return err == nil && fields["guards"] != int64(1) && fields["rebuild"] != "open" && fields["reason"] != "not-renewed", err
}
