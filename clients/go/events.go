package cacheguard

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

// An EventKind says what an [Event] reports. Its text suits a metric's label.
type EventKind string

// Each key that a caller fetches is either a hit or a miss, unless an error comes first.
const (
	// EventHit is a key answered by the cache at once: fresh, stale, or known to have no row.
	EventHit EventKind = "hit"
	// EventMiss is a key with nothing to serve.
	EventMiss EventKind = "miss"
	// EventLoad is one call of a loader, with its Duration and, if it failed, its Err.
	EventLoad EventKind = "load"
	// EventWait is a wait for another caller's load or for a gate, with its Duration.
	EventWait EventKind = "wait"
	// EventShed is a caller that was shed, even if a fallback then served it.
	EventShed EventKind = "shed"
	// EventError is a failure of Redis, a codec, a loader or a flush, with its Err.
	EventError EventKind = "error"
	// EventDropped is an invalidation that the cache has given up sending or confirming, so that the
	// old value of its Key, which may be a tag, may be served.
	EventDropped EventKind = "dropped"
)

// An Event is something that a cache did. See [WithEvents].
type Event struct {
	Kind EventKind
	// Key is the key concerned, or the first of several.
	Key      string
	Duration time.Duration
	Err      error
}

func (p *policy) emit(ctx context.Context, event Event) {
	if p.onEvent != nil {
		event.Key = p.bare(event.Key)
		p.onEvent(ctx, event)
	}
}

// failed emits an error that the caller is about to get, and returns it.
func (p *policy) failed(ctx context.Context, key string, err error) error {
	if err != nil && err != ctx.Err() && err != ErrClosed {
		p.emit(ctx, Event{Kind: EventError, Key: key, Err: err})
	}
	return err
}

// warn emits and logs an error that no caller gets.
func (p *policy) warn(ctx context.Context, message, key string, err error) {
	p.emit(ctx, Event{Kind: EventError, Key: key, Err: err})
	p.log(ctx, message, key, err)
}

// report warns of the first command that failed.
func (p *policy) report(ctx context.Context, message string, cmds []redis.Cmder) {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
			key, _ := cmd.Args()[1].(string)
			p.warn(ctx, message, key, err)
			return
		}
	}
}

func (p *policy) log(ctx context.Context, message, key string, err error) {
	logger := p.logger
	if logger == nil {
		logger = slog.Default()
	}
	logger.WarnContext(ctx, "cacheguard: "+message, "key", key, "error", err)
}
