package cacheguard_test

import (
	"context"
	"errors"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	cacheguard "cacheguard/clients/go"
)

func roundTrip[T any](t *testing.T, client redis.UniversalClient, loaded, want T, stored string, options ...cacheguard.Option) {
	t.Helper()
	cache, key := open[T](t, client, options...), newKey()
	for _, when := range []string{"miss", "hit"} {
		got, err := cache.Fetch(ctx, key, func(context.Context) (T, error) { return loaded, nil })
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("a %s gave %#v, %v; want %#v", when, got, err, want)
		}
	}
	if got := client.Get(ctx, key).Val(); got != stored {
		t.Errorf("stored %q; want %q", got, stored)
	}
}

func TestMissAndHitGiveTheSameValueOfEachType(t *testing.T) {
	type row struct {
		Name   string `json:"name"`
		hidden int
	}
	client := closing(t, standalone(redis.UniversalOptions{}))
	roundTrip(t, client, "\xff\x00", "\xff\x00", "\xff\x00")
	roundTrip(t, client, []byte{1}, []byte{1}, "\x01")
	roundTrip(t, client, "é", "é", `"é"`, cacheguard.WithCodec(cacheguard.JSON))
	roundTrip[int64](t, client, math.MaxInt64, math.MaxInt64, "9223372036854775807")
	roundTrip(t, client, row{"Lamp", 1}, row{"Lamp", 0}, `{"name":"Lamp"}`)
	roundTrip(t, client, &row{Name: "Lamp"}, &row{Name: "Lamp"}, `{"name":"Lamp"}`)
	roundTrip[*row](t, client, nil, nil, "null")
	roundTrip[any](t, client, "text", "text", `"text"`)
}

func TestErrorsMatchTheirSentinels(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	cache, key := open[string](t, client), newKey()

	_, err := cacheguard.New[string](client, 0)
	wantError(t, err, cacheguard.ErrInvalid)
	ofInts := cacheguard.WithFallback(func(context.Context, string, *cacheguard.ShedError) (int, error) { return 0, nil })
	_, err = cache.Fetch(ctx, key, noQuery, ofInts)
	wantError(t, err, cacheguard.ErrInvalid)

	// JSON writes an error as {}, and cannot read that back.
	_, err = open[[]error](t, client).Fetch(ctx, newKey(), func(context.Context) ([]error, error) { return []error{errDown}, nil })
	wantError(t, err, cacheguard.ErrCodec)

	_, err = cache.Fetch(ctx, key, giving("", errDown))
	wantError(t, err, errDown)
	_, err = cache.Fetch(ctx, key, noQuery)
	wantError(t, err, cacheguard.ErrShed)

	configure(t, client, "maxmemory", "1")
	_, err = cache.Fetch(ctx, newKey(), noQuery)
	if wantError(t, err, cacheguard.ErrUnavailable); !redis.HasErrorPrefix(err, "OOM") {
		t.Errorf("%v does not wrap the server's error", err)
	}
	must(t, cache.Invalidate(ctx, newKey(), cacheguard.AtVersion(1))) // A lost floor is no error.
	configure(t, client, "cache.maxmemory-repeats", "1")
	wantError(t, cache.Invalidate(ctx, newKey(), cacheguard.Again(time.Hour)), cacheguard.ErrIncomplete)
}

func TestNotFoundFromALoaderOfManyKeysHidesNoRow(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	configure(t, client, "cache.backoff-ms", "0")
	cache, keys := open[string](t, client), []string{newKey(), newKey()}
	_, err := cache.FetchMany(ctx, keys, func(context.Context, []string) (map[string]string, error) {
		return nil, cacheguard.ErrNotFound
	})
	wantError(t, err, cacheguard.ErrInvalid)
	wantValue(t, cache, keys[1], giving("row", nil), "row")
}

func TestInvalidationIsSentAfterItsContextHasEnded(t *testing.T) {
	cache, key := open[string](t, closing(t, standalone(redis.UniversalOptions{}))), newKey()
	must(t, cache.Put(ctx, key, "old"))
	gone, cancel := context.WithCancel(ctx)
	cancel()
	must(t, cache.Invalidate(gone, key))
	wantValue(t, cache, key, giving("new", nil), "new")
}

func TestLoaderThatFetchesItsOwnKeyRunsTheInnerLoader(t *testing.T) {
	cache := open[string](t, closing(t, standalone(redis.UniversalOptions{})), cacheguard.WithMaxWait(0), cacheguard.WithStale(time.Hour))
	key, tag := newKey(), newKey()
	var kept context.Context
	for _, row := range []string{"cold", "refreshed"} {
		wantValue(t, cache, key, func(ctx context.Context) (string, error) {
			kept = ctx
			return cache.Fetch(ctx, key, giving(row, nil), cacheguard.WithTags(tag))
		}, row)
		wantValue(t, cache, key, noQuery, row)
		must(t, cache.InvalidateTag(ctx, tag, cacheguard.KeepStale(time.Hour)))
	}

	_, err := cache.Fetch(kept, key, giving("later", nil)) // That load has ended, so this one is stored.
	must(t, err)
	wantValue(t, cache, key, noQuery, "later")
}

func TestLoadersOfOneKeyAndOfManyMayCallEachOther(t *testing.T) {
	cache := open[string](t, closing(t, standalone(redis.UniversalOptions{})), cacheguard.WithMaxWait(0))
	keys := []string{newKey(), newKey()}
	wantValue(t, cache, keys[0], func(ctx context.Context) (string, error) {
		rows, err := cache.FetchMany(ctx, keys, func(ctx context.Context, keys []string) (map[string]string, error) {
			row, err := cache.Fetch(ctx, keys[0], giving("row", nil))
			return map[string]string{keys[0]: row}, err
		})
		return rows[keys[0]], err
	}, "row")
	for _, key := range keys {
		wantValue(t, cache, key, noQuery, "row")
	}
}

// goroutinesIn returns the stacks of the goroutines that are in, or were started by, a function of
// the library whose name starts with prefix.
func goroutinesIn(prefix string) []string {
	dump := make([]byte, 1<<22)
	stacks := strings.Split(string(dump[:runtime.Stack(dump, true)]), "\n\n")
	return slices.DeleteFunc(stacks, func(stack string) bool { return !strings.Contains(stack, "cacheguard/clients/go."+prefix) })
}

func TestCallersThatShareALoadLearnOfItsPanicOrGoexit(t *testing.T) {
	for _, end := range []func(){func() { panic(errDown) }, runtime.Goexit} {
		client := closing(t, standalone(redis.UniversalOptions{}))
		cache, key := open[string](t, client), newKey()
		token := client.Do(ctx, "cache.getlock", key).Val().([]any)[2]
		var reads atomic.Int32
		client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
			if cmd.Name() != "cache.getlock" {
				return send()
			}
			if reads.Add(1) == 1 { // All five then share the second read, which wins the lock.
				until(t, "the callers", func() bool { return len(goroutinesIn("(*engine).share")) == 5 && boarded() })
				defer client.Do(ctx, "cache.unlock", key, token)
			}
			return send()
		}))
		var told atomic.Int32
		together(5, func(int) {
			defer func() { _ = recover() }()
			_, err := cache.Fetch(ctx, key, func(context.Context) (string, error) { end(); return "", nil })
			if errors.Is(err, cacheguard.ErrPanicked) {
				told.Add(1)
			}
		})()
		if told.Load() != 4 {
			t.Errorf("%d of the 4 others got ErrPanicked", told.Load())
		}
	}
}

func boarded() bool {
	return !slices.ContainsFunc(goroutinesIn("(*engine).share"), func(stack string) bool { return !strings.Contains(stack, "[select") })
}

func TestPanicInABackgroundRefreshIsAnEvent(t *testing.T) {
	var reported atomic.Bool
	cache := open[string](t, closing(t, standalone(redis.UniversalOptions{})),
		cacheguard.WithEarly(2*time.Hour), cacheguard.WithBackgroundRefresh(1),
		cacheguard.WithEvents(func(_ context.Context, event cacheguard.Event) {
			reported.CompareAndSwap(false, errors.Is(event.Err, cacheguard.ErrPanicked))
		}))
	key := newKey()
	must(t, cache.Put(ctx, key, "old"))
	wantValue(t, cache, key, func(context.Context) (string, error) { panic(errDown) }, "old")
	until(t, "the event", reported.Load)
}

func TestCloseLeavesNoGoroutineAndNoLock(t *testing.T) {
	onEach(t, redis.UniversalOptions{}, func(t *testing.T, client redis.UniversalClient) {
		cache := open[string](t, client, cacheguard.WithBackgroundRefresh(1))
		slot := "{" + newKey() + "}"
		loading, refreshing := slot+"loading", slot+"refreshing"

		must(t, cache.Put(ctx, refreshing, "old"))
		_, err := cache.Fetch(ctx, refreshing, func(ctx context.Context) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		}, cacheguard.WithEarly(2*time.Hour))
		must(t, err)
		worker := together(1, func(int) { wantError(t, cache.Queue(slot+"queue").Work(ctx, nil), nil) })
		wantValue(t, cache, loading, func(context.Context) (string, error) {
			waiters := together(10, func(int) {
				_, err := cache.Fetch(ctx, loading, noQuery)
				wantError(t, err, cacheguard.ErrClosed)
			})
			untilParked(t, nodeOf(client, slot), 2)
			must(t, cache.Close())
			// A goroutine that has told Close that it is done may still be returning.
			for _, busy := range []string{"(*engine).fly", "(*hold).renew", "(*hold).release", "(*server)", "(*Queue[...]).claim"} {
				if left := goroutinesIn(busy); len(left) > 0 {
					t.Errorf("still running after Close:\n%s", left[0])
				}
			}
			waiters()
			return "row", nil
		}, "row")
		worker()
		until(t, "the last goroutine", func() bool { return len(goroutinesIn("")) == 0 })

		for _, key := range []string{loading, refreshing} {
			if token := client.Do(ctx, "cache.getlock", key, "early", "2h").Val().([]any)[2]; token == nil {
				t.Errorf("%s is still locked, or was filled", key)
			}
		}
		_, err = cache.Fetch(ctx, refreshing, noQuery)
		wantError(t, err, cacheguard.ErrClosed)
	})
}
