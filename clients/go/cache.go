package cacheguard

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Cache is a cache of strings that needs no constructor and no Close. It is safe for concurrent
// use. [Typed] does all that it does, and more.
type Cache struct {
	Client redis.UniversalClient
	// Stale is how long a value is served past its ttl while one caller refreshes it.
	Stale time.Duration
	// MaxWait bounds the wait for another caller's load. Zero means 10 seconds.
	MaxWait time.Duration
}

// Fetch returns the key's value, and calls loader if this caller is the one to load it. See
// [Typed.Fetch]. When Redis is unavailable, the error is the client's own.
func (c Cache) Fetch(ctx context.Context, key string, ttl time.Duration,
	loader func(context.Context) (string, error)) (string, error) {
	p := defaultPolicy[string]()
	if err := WithTTL(ttl)(&p); err != nil {
		return "", err
	}
	if p.stale = min(max(c.Stale, 0), maxDuration); c.MaxWait != 0 {
		p.maxWait = min(max(c.MaxWait, 0), maxDuration)
	}
	var partial string // What the loader returned beside an error.
	typed := Typed[string]{engineOf(c.Client), &p}
	value, err := typed.Fetch(ctx, key, func(ctx context.Context) (row string, err error) {
		partial, err = loader(ctx)
		return partial, err
	})
	if wrapped, ok := err.(*clientError); ok && wrapped.kind == ErrUnavailable {
		return "", wrapped.cause
	}
	if err != nil {
		return partial, err
	}
	return value, nil
}

// engines lets the Cache values on one client share loads. As nothing closes a Cache, an entry is
// dropped after a minute, so that it cannot keep its client from being collected.
var engines sync.Map

func engineOf(client redis.UniversalClient) *engine {
	if value := reflect.ValueOf(client); value.Kind() != reflect.Pointer && !value.Comparable() {
		return newCacheEngine(client)
	}
	e, ok := engines.Load(client)
	if !ok {
		if e, ok = engines.LoadOrStore(client, newCacheEngine(client)); !ok {
			time.AfterFunc(time.Minute, func() { engines.Delete(client) })
		}
	}
	return e.(*engine)
}

func newCacheEngine(client redis.UniversalClient) *engine {
	e := newEngine(client)
	switch client.(type) {
	case *redis.Client, *redis.ClusterClient, *redis.Ring:
	default:
		if e.client = (throughDo{client}); e.readReplicas { // Do cannot keep CACHE.FRESH from a replica.
			e.noFresh.Store(&noFresh{old: true, until: time.Now().Add(maxDuration)})
		}
	}
	return e
}

// throughDo sends a Cache's commands by the Do of a program's own client type. That is the one
// method that 0.1.0 called, so it may be the only one that the type wraps, as to prefix keys.
type throughDo struct{ redis.UniversalClient }

func (c throughDo) Process(ctx context.Context, cmd redis.Cmder) error {
	reply := c.Do(ctx, cmd.Args()...)
	switch cmd := cmd.(type) {
	case *redis.Cmd:
		cmd.SetVal(reply.Val())
	case *redis.StringCmd:
		value, _ := reply.Val().(string)
		cmd.SetVal(value)
	}
	return reply.Err()
}
