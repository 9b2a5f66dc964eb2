package cacheguard

import (
	"context"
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
	if _, lately := e.guardChecks.LoadOrStore(name, nil); !lately {
		time.AfterFunc(guardCheckEvery, func() { e.guardChecks.Delete(name) })
		e.inBackground(ctx, p, "could not rebuild a guard's filter", name, func(ctx context.Context) error { return e.rebuildGuard(ctx, p) })
	}
}

func (e *engine) rebuildGuard(ctx context.Context, p *policy) error {
	filter, source := p.guard, p.source
	if needed, err := filter.needsRebuild(ctx); !needed {
		return err
	}
	// A rebuild supersedes one that is open, so processes would undo each other's without a lock.
	holder := newCaller(ctx, &policy{maxLoad: maxDuration, logger: p.logger}, nil)
	shares, err := e.tryLocks(holder, question{key: filter.name + ":rebuild"})
	if err != nil {
		return err
	} else if !shares[0].leads {
		return shares[0].err
	}
	defer e.abandon(shares[0].lock)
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
