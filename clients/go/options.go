package cacheguard

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The server's limits.
const (
	maxDuration = 3650 * 24 * time.Hour
	maxShort    = time.Hour // Of a lock, a repeat or a hold.
	maxTags     = 1000
	maxTagBytes = 512
)

const noVersion = -1

// gormNotFound is the whole text of GORM's ErrRecordNotFound, which has no type of its own and wraps
// nothing. Another error with that text is merely given to its caller, and no stale value.
const gormNotFound = "record not found"

// An Option sets the policy of a cache, when given to [New], or overrides it for one call.
type Option func(*policy) error

// policy is never changed once it is in use.
type policy struct {
	prefix                     string
	localSize                  int
	ttl, nullTTL, stale, early time.Duration
	maxWait, maxLoad           time.Duration
	lag, backoff               time.Duration
	shedAtMaxWait              bool
	answers                    []func(error) bool
	jitter                     string // As the server takes it, or "" for its default.
	nullJitter                 string
	refreshes, directLoads     int
	codec                      Codec
	raw                        bool // The codec is Bytes, by default.
	equal                      any  // A func(T, T) bool.
	guard                      *Filter
	source                     *guardSource
	item                       func(key string) string
	tags                       []string
	version                    int64
	fallback                   any // A func(context.Context, string, *ShedError) (T, error).
	onEvent                    func(context.Context, Event)
	logger                     *slog.Logger
}

func defaultPolicy[T any]() policy {
	p := policy{maxWait: 10 * time.Second, maxLoad: time.Minute, codec: JSON, version: noVersion}
	switch any((*T)(nil)).(type) {
	case *string, *[]byte:
		p.codec, p.raw = Bytes, true
	}
	return p
}

// override returns a copy of base with the options applied.
func override[T any](base *policy, options []Option) (*policy, error) {
	if len(options) == 0 {
		return base, nil
	}
	p := *base
	for _, option := range options {
		if err := option(&p); err != nil {
			return nil, err
		}
	}
	if base.ttl > 0 && (p.prefix != base.prefix || p.localSize != base.localSize) {
		return nil, invalid("a prefix and a local cache can be given only to New")
	}
	if fallback, ok := p.fallback.(func(context.Context, string, *ShedError) (T, error)); !ok && p.fallback != nil {
		return nil, invalid("the fallback is a %T, and this cache needs a %T", p.fallback, fallback)
	}
	if equal, ok := p.equal.(func(T, T) bool); !ok && p.equal != nil {
		return nil, invalid("the comparison is a %T, and this cache needs a %T", p.equal, equal)
	}
	return &p, nil
}

// bare returns a key as its user knows it.
func (p *policy) bare(key string) string { return strings.TrimPrefix(key, p.prefix) }

func (p *policy) isAnswer(err error) bool {
	return isGormNotFound(err) || errors.Is(err, sql.ErrNoRows) ||
		slices.ContainsFunc(p.answers, func(is func(error) bool) bool { return is(err) })
}

func isGormNotFound(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(joined.Unwrap(), isGormNotFound)
	}
	return err != nil && (err.Error() == gormNotFound || isGormNotFound(errors.Unwrap(err)))
}

// WithPrefix puts prefix before every key, tag and queue. Give it to [New], and to [NewFilter].
func WithPrefix(prefix string) Option {
	return set(func(p *policy) { p.prefix = prefix })
}

// WithLocalCache has [New] keep copies of up to size values in this process, each until Redis
// reports that its key has changed. It opens two connections to each primary.
func WithLocalCache(size int) Option {
	return func(p *policy) error { return setCount(&p.localSize, "local copies", size) }
}

// WithTTL sets how long a value stays fresh, in place of the time given to [New].
func WithTTL(ttl time.Duration) Option {
	return func(p *policy) error { return setDuration(&p.ttl, "ttl", ttl, 1, maxDuration) }
}

// WithJitter adds a random time of up to jitter to each value's ttl, so that keys written together
// do not expire together. The default is the server's, 10% of the ttl.
func WithJitter(jitter time.Duration) Option {
	return func(p *policy) error {
		if p.jitter, p.nullJitter = millis(jitter), ""; jitter == 0 { // Any other time could dwarf the null ttl.
			p.nullJitter = p.jitter
		}
		return setDuration(new(time.Duration), "jitter", jitter, 0, maxDuration)
	}
}

// WithJitterPercent is like [WithJitter], with a share of the ttl from 0 to 100.
func WithJitterPercent(percent int) Option {
	return func(p *policy) error {
		if percent < 0 || percent > 100 {
			return invalid("jitter of %d%% is not from 0 to 100", percent)
		}
		p.jitter = strconv.Itoa(percent) + "%"
		p.nullJitter = p.jitter
		return nil
	}
}

// WithNullTTL sets how long [ErrNotFound] is cached. The default is the server's, a minute.
func WithNullTTL(ttl time.Duration) Option {
	return func(p *policy) error { return setDuration(&p.nullTTL, "null ttl", ttl, 1, maxDuration) }
}

// WithStale serves a value for this long past its ttl, while one caller refreshes it or its
// refresh fails. The default is zero.
func WithStale(window time.Duration) Option {
	return func(p *policy) error { return setDuration(&p.stale, "stale", window, 0, maxDuration) }
}

// WithEarly has one caller refresh a value that has less than window of its ttl left. The default
// is zero.
func WithEarly(window time.Duration) Option {
	return func(p *policy) error { return setDuration(&p.early, "early", window, 0, maxDuration) }
}

// WithMaxWait bounds the wait for another process's load. After it, one caller in this process loads
// without the lock, and the others share that. A caller in a gate's queue is shed instead. The
// default is 10 seconds, and zero means no waiting.
func WithMaxWait(limit time.Duration) Option {
	return func(p *policy) error { return setDuration(&p.maxWait, "max-wait", limit, 0, maxDuration) }
}

// WithShedAtMaxWait sets whether a caller whose max-wait has passed gets a [ShedError].
func WithShedAtMaxWait(shed bool) Option {
	return set(func(p *policy) { p.shedAtMaxWait = shed })
}

// WithBackoff sheds the callers that have nothing to serve for this long after a key's load has
// failed. The default is zero: they load.
func WithBackoff(backoff time.Duration) Option {
	return func(p *policy) error { return setDuration(&p.backoff, "backoff", backoff, 0, maxShort) }
}

// WithLag is for loaders that read a database replica, and gives its worst lag. For that long after
// a key has changed, what they load is returned but not stored.
func WithLag(lag time.Duration) Option {
	return func(p *policy) error { return setDuration(&p.lag, "lag", lag, 0, maxShort) }
}

// WithAnswers adds to the errors that are a loader's answer, such as "not found" or "forbidden", and
// no failure of the database. They are matched with [errors.Is], and [sql.ErrNoRows] and GORM's
// ErrRecordNotFound are always answers. An answer goes to its own caller alone, is not cached, and
// removes the key's stale value.
func WithAnswers(answers ...error) Option {
	return WithAnswerFunc(func(err error) bool {
		return slices.ContainsFunc(answers, func(answer error) bool { return errors.Is(err, answer) })
	})
}

// WithAnswerFunc is like [WithAnswers], for the errors that isAnswer accepts.
func WithAnswerFunc(isAnswer func(error) bool) Option {
	return func(p *policy) error {
		if isAnswer == nil {
			return invalid("the test for an answer is nil")
		}
		p.answers = append(slices.Clip(p.answers), isAnswer)
		return nil
	}
}

// WithMaxLoad sets how long a load's lock is renewed, after which another caller may load. It is
// also the deadline of a background refresh. The default is a minute.
func WithMaxLoad(limit time.Duration) Option {
	return func(p *policy) error { return setDuration(&p.maxLoad, "max-load", limit, 1, maxDuration) }
}

// WithBackgroundRefresh moves stale and early refreshes off their callers, to at most limit
// goroutines. When all are busy, a refresh is left to a later call. The loader's context has the
// values of its caller's, and ends at max-load or on Close. The default is zero: the caller
// refreshes, as it always does in a transaction.
func WithBackgroundRefresh(limit int) Option {
	return func(p *policy) error { return setCount(&p.refreshes, "background refresh", limit) }
}

// WithDirectLoads has fetches call their loaders without Redis while it is unavailable, at most
// limit at a time. The default is zero: they return [ErrUnavailable].
//
// If a loader fetches other keys, it must pass on its context. Those loads are then counted apart,
// up to the same limit, so that they never wait for the loader that needs them.
func WithDirectLoads(limit int) Option {
	return func(p *policy) error { return setCount(&p.directLoads, "direct loads", limit) }
}

// WithCodec sets the codec. The default is [Bytes] for a string or a []byte, and [JSON] for any
// other type.
func WithCodec(codec Codec) Option {
	return func(p *policy) error {
		if codec.Marshal == nil || codec.Unmarshal == nil {
			return invalid("a codec needs both Marshal and Unmarshal")
		}
		p.codec, p.raw = codec, false
		return nil
	}
}

// WithEqual replaces the check that a value comes back from the codec as it was, for types whose
// private fields do not matter, such as protocol buffers. T must be the cache's type.
func WithEqual[T any](equal func(loaded, decoded T) bool) Option {
	return set(func(p *policy) { p.equal = equal })
}

// WithGuard answers [ErrNotFound], with no load, for a key whose item the filter has never seen.
// If item is nil, a key is its own item. A nil filter turns the guard off.
func WithGuard(filter *Filter, item func(key string) string) Option {
	if item == nil {
		item = func(key string) string { return key }
	}
	return set(func(p *policy) { p.guard, p.item = filter, item })
}

// WithGuardSource has one process rebuild the guard's filter in the background when a load finds no
// row and the filter does not guard, as after a failover. The arguments are those of
// [Filter.Rebuild], and the context of items ends on Close.
func WithGuardSource(errorRate float64, capacity int, items func(ctx context.Context, yield func(string, error) bool)) Option {
	return func(p *policy) error {
		if !(errorRate > 0 && errorRate < 1) || capacity < 1 || items == nil {
			return invalid("a guard's source needs items, an error rate between 0 and 1, and a positive capacity")
		}
		p.source = &guardSource{errorRate, capacity, items}
		return nil
	}
}

// WithTags adds tags to what is stored, for [Typed.InvalidateTag].
func WithTags(tags ...string) Option {
	return func(p *policy) error {
		p.tags = append(slices.Clip(p.tags), tags...)
		return checkTags(p.tags)
	}
}

// WithVersion gives the version of the row that a call stores. The server refuses a version below
// the highest that the key has been given, which is its floor.
func WithVersion(version int64) Option {
	return func(p *policy) error { return setVersion(&p.version, version) }
}

// WithFallback has a caller that is shed return what fallback returns, which is not cached. T must
// be the cache's type.
func WithFallback[T any](fallback func(ctx context.Context, key string, shed *ShedError) (T, error)) Option {
	return set(func(p *policy) { p.fallback = fallback })
}

// WithEvents calls onEvent for each [Event]. It must be quick, and safe for concurrent use.
func WithEvents(onEvent func(context.Context, Event)) Option {
	return set(func(p *policy) { p.onEvent = onEvent })
}

// WithLogger sets where the errors go that no caller is told of. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return set(func(p *policy) { p.logger = logger })
}

// set returns an option that cannot fail.
func set(change func(*policy)) Option {
	return func(p *policy) error {
		change(p)
		return nil
	}
}

func setDuration(field *time.Duration, name string, d, least, most time.Duration) error {
	switch *field = d; {
	case d < least && least > 0:
		return invalid("%s must be positive, and is %v", name, d)
	case d < least:
		return invalid("%s must not be negative, and is %v", name, d)
	case d > most:
		return invalid("%s must be at most %v, and is %v", name, most, d)
	}
	return nil
}

func setCount(field *int, name string, count int) error {
	if *field = count; count < 0 {
		return invalid("the limit on %s must not be negative, and is %d", name, count)
	}
	return nil
}

func setVersion(field *int64, version int64) error {
	if *field = version; version < 0 {
		return invalid("a version must not be negative, and is %d", version)
	}
	return nil
}

func checkTags(tags []string) error {
	if len(tags) > maxTags {
		return invalid("a key takes at most %d tags, and has %d", maxTags, len(tags))
	}
	for _, tag := range tags {
		if tag == "" || len(tag) > maxTagBytes {
			return invalid("a tag must have 1 to %d bytes, and has %d", maxTagBytes, len(tag))
		}
	}
	return nil
}

// millis writes a duration for the server, rounded up.
func millis(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Millisecond-1)/time.Millisecond), 10) + "ms"
}
