package cacheguard_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"net"
	"reflect"
	"runtime"
	"slices"
	"strconv"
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

// price has a private form that its encoding changes.
type price struct{ cents, scale int }

func (p price) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(p.cents / p.scale)), nil }
func (p price) Equal(other price) bool       { return p.cents*other.scale == other.cents*p.scale }
func (p *price) UnmarshalText(text []byte) (err error) {
	p.cents, err = strconv.Atoi(string(text))
	p.scale = 1
	return err
}

type row struct {
	Name   string          `json:"name,omitempty"`
	Secret string          `json:"-"`
	Score  float64         `json:"score,omitempty"`
	Extra  map[string]any  `json:"extra,omitempty"`
	Parts  []*row          `json:"parts,omitempty"`
	Raw    json.RawMessage `json:"raw,omitempty"`
	Price  *price          `json:"price,omitempty"`
	hidden time.Time
}

func TestMissAndHitGiveTheSameValueOfEachType(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	roundTrip(t, client, "\xff\x00", "\xff\x00", "\xff\x00")
	roundTrip(t, client, []byte{1}, []byte{1}, "\x01")
	roundTrip(t, client, []byte{}, []byte{}, "")
	roundTrip(t, client, "é", "é", `"é"`, cacheguard.WithCodec(cacheguard.JSON))
	roundTrip[int64](t, client, math.MaxInt64, math.MaxInt64, "9223372036854775807")
	roundTrip(t, client, &row{Name: "Lamp"}, &row{Name: "Lamp"}, `{"name":"Lamp"}`)
	roundTrip[*row](t, client, nil, nil, "null")
	roundTrip[any](t, client, "text", "text", `"text"`)
	roundTrip(t, client, big.NewInt(1<<60), big.NewInt(1<<60), "1152921504606846976")

	// These differ only in their form, and a miss has the form of a hit.
	roundTrip(t, client, row{Parts: []*row{}}, row{}, `{}`)
	roundTrip(t, client, row{Raw: []byte(`[1, 2]`)}, row{Raw: []byte(`[1,2]`)}, `{"raw":[1,2]}`)
	roundTrip(t, client, price{30, 10}, price{3, 1}, `"3"`)
	roundTrip(t, client, net.IP{192, 0, 2, 1}, net.IPv4(192, 0, 2, 1), `"192.0.2.1"`)
	noon := time.Date(2020, 1, 2, 12, 0, 0, 1, time.UTC)
	roundTrip(t, client, noon.In(time.FixedZone("Etc/UTC", 0)), noon, `"2020-01-02T12:00:00.000000001Z"`)
	roundTrip(t, client, row{Name: "Lamp", hidden: noon}, row{Name: "Lamp"}, `{"name":"Lamp"}`,
		cacheguard.WithEqual(func(a, b row) bool { return a.Name == b.Name }))
}

func TestValueThatAHitWouldChangeIsAnErrorThatNamesTheField(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	cache, circle := open[row](t, client), &row{}
	circle.Parts = []*row{circle}
	for field, value := range map[string]row{
		"value.Secret":                           {Secret: "hash"},
		"value.hidden":                           {hidden: time.Now()},
		"value.Name":                             {Name: "\xff"},
		"value.Parts[1].Secret":                  {Parts: []*row{nil, {Secret: "hash"}}},
		"value.Parts[0].Score":                   {Parts: []*row{{Score: math.NaN()}}},
		"value.Parts[0].Parts[0]":                *circle,
		"value.Price.cents":                      {Price: &price{35, 10}},
		`value.Extra["n"] (int becomes float64)`: {Extra: map[string]any{"n": 1}},
		`value.Extra["f"]`:                       {Extra: map[string]any{"f": func() {}}},
	} {
		key := newKey()
		_, err := cache.Fetch(ctx, key, func(context.Context) (row, error) { return value, nil })
		for _, err := range []error{err, cache.Put(ctx, key, value), cache.Queue("queue").Set(ctx, key, value)} {
			if !errors.Is(err, cacheguard.ErrCodec) || !strings.Contains(err.Error(), field) {
				t.Errorf("got %v; want an error that names %s", err, field)
			}
		}
		if client.Get(ctx, key).Err() != redis.Nil {
			t.Errorf("%s was stored", field)
		}
	}
}

func TestRawJSONThatIsNilDoesNotBecomeNull(t *testing.T) {
	type event struct{ Payload json.RawMessage }
	cache := open[event](t, closing(t, standalone(redis.UniversalOptions{})))
	_, err := cache.Fetch(ctx, newKey(), func(context.Context) (event, error) { return event{}, nil })
	wantError(t, err, cacheguard.ErrCodec)
}

func TestTransactionWhoseCommitGetsNoReplyKeepsNoOldRow(t *testing.T) {
	cache, key := open[string](t, closing(t, standalone(redis.UniversalOptions{}))), newKey()
	wantError(t, cacheguard.Transaction(ctx, func(ctx context.Context) error {
		return errors.Join(cache.Invalidate(ctx, key), io.ErrUnexpectedEOF)
	}), io.ErrUnexpectedEOF)
	wantValue(t, cache, key, giving("old", nil), "old")
	until(t, "the committed row", func() bool {
		row, _ := cache.Fetch(ctx, key, giving("new", nil))
		return row == "new"
	})
}

func TestAnswersKeepTheirIdentityAndAreNotHiddenByAStaleValue(t *testing.T) {
	forbidden := errors.New("forbidden")
	cache := open[string](t, closing(t, standalone(redis.UniversalOptions{})), cacheguard.WithStale(time.Hour), cacheguard.WithAnswers(forbidden))
	for _, raised := range []error{sql.ErrNoRows, fmt.Errorf("user 7: %w", forbidden), errDown} {
		key := newKey()
		must(t, errors.Join(cache.Put(ctx, key, "old"), cache.Invalidate(ctx, key, cacheguard.KeepStale(time.Hour))))
		got, err := cache.Fetch(ctx, key, giving("", raised))
		if isFailure := raised == errDown; isFailure && got != "old" || !isFailure && err != raised {
			t.Errorf("%v gave %q, %v", raised, got, err)
		}
	}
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

	_, err = cache.Fetch(ctx, key, giving("", errDown), cacheguard.WithBackoff(time.Hour))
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

func TestOwnKeyIsRefusedInAnyCacheOfTheClientWhileItsLoadRuns(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	cache, other, key := open[string](t, client), open[[]byte](t, client), newKey()
	var kept context.Context
	wantValue(t, cache, key, func(ctx context.Context) (string, error) {
		kept = ctx
		_, err := other.FetchMany(ctx, []string{newKey(), key}, nil)
		wantError(t, err, cacheguard.ErrInvalid)
		return "row", nil
	}, "row")
	_, err := cache.Fetch(kept, key, noQuery)
	must(t, err)
}

func TestPrefixIsHiddenFromTheCallerAndSetsKeysApart(t *testing.T) {
	client, key := closing(t, standalone(redis.UniversalOptions{})), newKey()
	ours := open[string](t, client, cacheguard.WithPrefix("ours:"), cacheguard.WithEvents(func(_ context.Context, event cacheguard.Event) {
		if event.Key != key {
			t.Errorf("the event of a %s names %s", event.Kind, event.Key)
		}
	}))
	wantValue(t, ours, key, func(ctx context.Context) (string, error) {
		return open[string](t, client, cacheguard.WithPrefix("theirs:")).Fetch(ctx, key, giving("row", nil))
	}, "row")
	_, err := ours.Fetch(ctx, key, noQuery, cacheguard.WithPrefix("theirs:"))
	wantError(t, err, cacheguard.ErrInvalid)
}

func TestLoadersThatFetchEachOthersKeysDoNotWaitForMaxLoad(t *testing.T) {
	cache := open[string](t, closing(t, standalone(redis.UniversalOptions{})), cacheguard.WithMaxWait(0), cacheguard.WithMaxLoad(time.Hour))
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	keys := []string{newKey(), newKey()}
	var loading atomic.Int32
	together(2, func(i int) {
		_, err := cache.Fetch(limited, keys[i], func(ctx context.Context) (string, error) {
			loading.Add(1)
			until(t, "the other load", func() bool { return loading.Load() == 2 })
			return cache.Fetch(ctx, keys[1-i], giving("row", nil))
		})
		wantError(t, err, nil)
	})()
}

func TestTransactionCoversEveryCacheAndEndsWithAPanic(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	cache, other, key := open[string](t, client), open[[]byte](t, client), newKey()
	var kept context.Context
	func() {
		defer func() { wantError(t, recover().(error), errDown) }()
		_ = cacheguard.Transaction(ctx, func(ctx context.Context) error {
			kept = ctx
			must(t, errors.Join(other.Put(ctx, key, []byte("never was")), client.Set(ctx, key, "old", 0).Err()))
			if row, _ := cache.Fetch(ctx, key, giving("its own", nil)); row != "its own" {
				t.Errorf("got %q", row)
			}
			panic(errDown)
		})
	}()
	wantError(t, client.Do(ctx, "cache.inspect", key).Err(), redis.Nil)
	must(t, cache.Put(kept, key, "later")) // Its transaction has ended, so this acts at once.
	wantValue(t, cache, key, noQuery, "later")
}

func TestTransactionStoresNoPutThatAnotherCacheHasOverwritten(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
		if slices.Contains(cmd.Args(), "overwritten") {
			t.Errorf("sent %v", cmd.Args())
		}
		return send()
	}))
	cache, other, key := open[string](t, client), open[[]byte](t, client), newKey()
	must(t, cacheguard.Transaction(ctx, func(ctx context.Context) error {
		return errors.Join(cache.Put(ctx, key, "overwritten"), other.Invalidate(ctx, key))
	}))
	wantValue(t, cache, key, giving("new", nil), "new")
}

func TestLaterInvalidationInATransactionKeepsTheFloorOfAnEarlierOne(t *testing.T) {
	cache, key := open[string](t, closing(t, standalone(redis.UniversalOptions{}))), newKey()
	must(t, cacheguard.Transaction(ctx, func(ctx context.Context) error {
		return errors.Join(cache.Invalidate(ctx, key, cacheguard.AtVersion(7), cacheguard.HoldFloor(time.Hour)), cache.Invalidate(ctx, key))
	}))
	must(t, cache.Put(ctx, key, "old", cacheguard.WithVersion(6)))
	wantValue(t, cache, key, giving("new", nil), "new")
}

func TestTransactionWaitsForTheTimeoutsOfItsCachesSideBySide(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	var closes atomic.Int32
	client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
		if slices.Contains(cmd.Args(), "close") {
			closes.Add(1)
			until(t, "the other cache's command", func() bool { return closes.Load() > 1 })
		}
		return send()
	}))
	must(t, cacheguard.Transaction(ctx, func(ctx context.Context) error {
		return errors.Join(open[string](t, client).Invalidate(ctx, newKey()), open[int](t, client).Invalidate(ctx, newKey()))
	}))
}

func TestResultBuiltFromAnUncachedErrorIsNotStored(t *testing.T) {
	cache, page := open[string](t, closing(t, standalone(redis.UniversalOptions{}))), newKey()
	wantValue(t, cache, page, func(ctx context.Context) (string, error) {
		_, err := cache.FetchWith(ctx, newKey(), func(_ context.Context, load *cacheguard.Load) (string, error) {
			load.SkipCache()
			return "", errors.New("not for this user")
		})
		return err.Error(), nil
	}, "not for this user")
	wantValue(t, cache, page, giving("the whole page", nil), "the whole page")
}

func TestUnsentTagIsNotServedByAnotherCacheOfTheClient(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	writer, reader, key, tag := open[int](t, client), open[string](t, client), newKey(), newKey()
	must(t, reader.Put(ctx, key, "old", cacheguard.WithTags(tag)))
	configure(t, client, "min-replicas-to-write", "1")
	must(t, cacheguard.Transaction(ctx, func(ctx context.Context) error { return writer.InvalidateTag(ctx, tag) }))
	wantValue(t, reader, key, giving("new", nil), "new")
}

func TestFullOutboxCountsWhatItDropsAndSendsTheRest(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	var down atomic.Bool
	var dropped, sent atomic.Int32
	client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
		if down.Load() {
			return io.EOF
		} else if cmd.Name() == "cache.invalidate" {
			sent.Add(1)
		}
		return send()
	}))
	cache := open[string](t, client, cacheguard.WithEvents(func(_ context.Context, event cacheguard.Event) {
		if event.Kind == cacheguard.EventDropped {
			dropped.Add(1)
		}
	}))
	rows := make([]cacheguard.Row[string], 100_007)
	for i := range rows {
		rows[i].Key = newKey()
	}
	down.Store(true)
	wantError(t, cache.PutMany(ctx, rows), cacheguard.ErrUnavailable)
	down.Store(false)
	until(t, "the invalidations", func() bool { return sent.Load() >= 100_000 })
	if dropped.Load() != 7 {
		t.Errorf("%d were dropped", dropped.Load())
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
				until(t, "the callers", func() bool { return boarded() == 4 })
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

// boarded counts the callers that wait in a line.
func boarded() int {
	return len(slices.DeleteFunc(goroutinesIn("(*engine).join"), func(stack string) bool { return !strings.Contains(stack, "[select") }))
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
			for _, busy := range []string{"(*engine).readOn", "(*engine).renewLocks", "(*engine).giveBack", "(*server)", "(*Queue[...]).claim"} {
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
