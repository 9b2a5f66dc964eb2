// Package cacheguard is read-through caching for go-redis, on one server or a cluster.
// Copy this file.
package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrNotFound is returned by a loader, and then by Fetch, if there is no such row.
var ErrNotFound = errors.New("cacheguard: not found")

// ShedError says that there is no value, and this caller may not load one. Degrade; do not query.
type ShedError struct{ RetryAfter time.Duration }

func (e *ShedError) Error() string {
	return fmt.Sprintf("cacheguard: load shed: retry in %v", e.RetryAfter)
}

// Cache is safe for concurrent use.
type Cache struct {
	Client redis.UniversalClient
	// Stale is how long a value is served past its ttl while one caller refreshes it.
	Stale time.Duration
	// MaxWait bounds the wait for another caller's load. Zero means 10 seconds.
	MaxWait time.Duration
}

// WAIT holds a pooled connection. If waiters took them all, the fill that they wait for could not
// be sent. So only this many wait in the server, and the others ask again after a pause.
var parking = make(chan struct{}, 4)

const (
	park  = time.Second // Keep it below the client's ReadTimeout.
	pause = 25 * time.Millisecond
)

// Fetch returns the key's value, and calls loader if this caller is the one to load it.
func (c Cache) Fetch(ctx context.Context, key string, ttl time.Duration,
	loader func(context.Context) (string, error)) (string, error) {
	if ttl <= 0 {
		return "", errors.New("cacheguard: ttl must be positive")
	}
	answer, err := c.read(ctx, key)
	if err != nil {
		return "", err
	}
	value, found := answer[1].(string)
	switch status, token := answer[0], answer[2]; {
	case status == "busy" || status == "shed":
		return "", &ShedError{time.Duration(answer[3].(int64)) * time.Millisecond}
	case status == "absent":
		return "", ErrNotFound
	case token == nil:
		return value, nil
	}
	loaded, err := c.load(ctx, key, answer[2], ttl, loader)
	if found && err != nil && !errors.Is(err, ErrNotFound) {
		slog.WarnContext(ctx, "serving a stale value: its refresh failed", "error", err)
		return value, nil
	}
	return loaded, err
}

// read returns [status, value, token, ms].
func (c Cache) read(ctx context.Context, key string) ([]any, error) {
	command := "CACHE.GETLOCK"
	if c.Stale > 0 {
		command = "CACHE.LOGICALGET"
	}
	ask := func(wait time.Duration) ([]any, error) {
		return c.Client.Do(ctx, command, key, "WITHTTL", "WAIT", duration(wait)).Slice()
	}
	deadline := time.Now().Add(cmp.Or(c.MaxWait, 10*time.Second))
	answer, err := ask(0)
	for {
		// A waiter's server was demoted. go-redis itself retries a moved slot's TRYAGAIN.
		again := redis.HasErrorPrefix(err, "UNBLOCKED") || err == nil && answer[0] == "busy"
		left := time.Until(deadline)
		if !again || left <= 0 {
			return answer, err
		}
		select {
		case parking <- struct{}{}:
			answer, err = ask(min(left, park))
			<-parking
		case <-time.After(pause):
			answer, err = ask(0)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// load gives the token back however the loader ends, even by a panic.
func (c Cache) load(ctx context.Context, key string, token any, ttl time.Duration,
	loader func(context.Context) (string, error)) (string, error) {
	unlock := []any{"CACHE.UNLOCK", key, token}
	if err := ctx.Err(); err != nil { // It ended during the wait: no fault of the database.
		c.giveBack(ctx, unlock)
		return "", err
	}
	last := []any{"CACHE.UNLOCK", key, token, "FAILED"}
	defer func() {
		// After a fill's error, such as OOM, the lock and its place in a gate are still held.
		if !c.giveBack(ctx, last) && last[0] != "CACHE.UNLOCK" {
			c.giveBack(ctx, unlock)
		}
	}()
	value, err := loader(ctx)
	switch {
	case errors.Is(err, ErrNotFound):
		last = []any{"CACHE.SETNULL", key, "TOKEN", token}
	case errors.Is(err, context.Canceled): // The caller left: no fault of the database.
		last = unlock
	case err == nil && c.Stale > 0:
		last = []any{"CACHE.LOGICALSET", key, value, duration(ttl), "STALE", duration(c.Stale), "TOKEN", token}
	case err == nil:
		last = []any{"CACHE.SETJITTER", key, value, duration(ttl), "TOKEN", token}
	}
	return value, err
}

// giveBack only logs an error: the loader's outcome matters more to the caller than a fault in Redis.
func (c Cache) giveBack(ctx context.Context, command []any) bool {
	err := c.Client.Do(context.WithoutCancel(ctx), command...).Err()
	if err != nil && !errors.Is(err, redis.Nil) {
		slog.WarnContext(ctx, "could not give a token back", "command", command[0], "error", err)
		return false
	}
	return true
}

func duration(d time.Duration) string {
	return fmt.Sprintf("%fs", d.Seconds())
}
