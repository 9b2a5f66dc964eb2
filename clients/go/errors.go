package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	// ErrNotFound is returned by a loader, and then by Fetch, if there is no such row.
	ErrNotFound = errors.New("cacheguard: not found")
	// ErrShed matches every [ShedError].
	ErrShed = errors.New("cacheguard: load shed")
	// ErrUnavailable wraps the client's error when Redis gave no answer, or refuses the command
	// for now, as when it is out of memory or failing over.
	ErrUnavailable = errors.New("cacheguard: Redis is unavailable")
	// ErrNoModule wraps the error of a server that has not loaded Cacheguard.
	ErrNoModule = errors.New("cacheguard: the server has not loaded the Cacheguard module")
	// ErrOldModule says that the server's module is older than this package needs.
	ErrOldModule = errors.New("cacheguard: the server's module is too old: this needs 0.3.0")
	// ErrInvalid says that an argument or an option is out of range, or that a loader has fetched
	// its own key or answered for a key that it was not given.
	ErrInvalid = errors.New("cacheguard: invalid argument")
	// ErrCodec wraps the error of a codec, or names the field that it would not give back.
	ErrCodec = errors.New("cacheguard: the codec failed")
	// ErrPanicked is what the callers that shared a load get if its loader panics. The panic itself
	// goes on in the goroutine that ran the loader.
	ErrPanicked = errors.New("cacheguard: the loader panicked")
	// ErrIncomplete says that an invalidation took effect, but the server had no memory left for
	// its repeat.
	ErrIncomplete = errors.New("cacheguard: the invalidation is incomplete")
	// ErrOutcomeUnknown says that a write to a [Queue] got no answer, and may or may not have been made.
	ErrOutcomeUnknown = errors.New("cacheguard: the write's outcome is unknown")
	// ErrClosed is returned by a cache that has been closed.
	ErrClosed = errors.New("cacheguard: the cache is closed")
)

// ShedError says that there is no value, and this caller may not load one. Degrade; do not query.
type ShedError struct{ RetryAfter time.Duration }

func (e *ShedError) Error() string {
	return fmt.Sprintf("cacheguard: load shed: retry in %v", e.RetryAfter)
}

// Is makes the error match [ErrShed].
func (e *ShedError) Is(target error) bool { return target == ErrShed }

// because returns an error of ours that wraps its cause.
func because(kind, cause error) error { return fmt.Errorf("%w: %w", kind, cause) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// replyOf returns the text of an error that the server sent, and "" for any other.
func replyOf(err error) string {
	if err == nil {
		return ""
	}
	var reply redis.Error
	if errors.As(err, &reply) {
		return reply.Error()
	}
	return ""
}

func replied(err error, prefixes ...string) bool {
	reply := replyOf(err)
	for _, prefix := range prefixes {
		if strings.HasPrefix(reply, prefix) {
			return true
		}
	}
	return false
}

func unknownCommand(err error) bool { return replied(err, "ERR unknown command") }

// refusesWrites reports whether err came from a primary that still serves reads.
func refusesWrites(err error) bool { return replied(err, "OOM", "MISCONF", "NOREPLICAS") }

// interrupted reports whether a slot's move or a failover ended the command, which can be repeated.
func interrupted(err error) bool { return replied(err, "TRYAGAIN", "UNBLOCKED") }

// unreachable reports whether err says that the server answers no command at all.
func unreachable(err error) bool {
	return err != nil && replyOf(err) == "" ||
		replied(err, "LOADING", "BUSY ", "MASTERDOWN", "CLUSTERDOWN", "MOVED", "ASK ", "ERR max number of clients")
}

// temporary reports whether the command that got err may succeed later.
func temporary(err error) bool {
	return err != nil && !errors.Is(err, redis.ErrClosed) && !replied(err, "OOM invalidated") &&
		(unreachable(err) || refusesWrites(err) || interrupted(err) || replied(err, "READONLY"))
}

// ended is ctx.Err, but does not wait for the context's timer: a connection that was given the
// same deadline may notice it first.
func ended(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return nil
}
