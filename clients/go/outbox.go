package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	outboxSize   = 100_000
	resendEvery  = 200 * time.Millisecond
	confirmEvery = time.Second
	drainTime    = 3 * time.Second
)

// A target is a key or a tag.
type target struct {
	name string
	tag  bool
}

// anyTag stands for every key, since any may carry a tag.
var anyTag = target{tag: true}

// A write is an invalidation, or a put that becomes one if it may have been lost.
type write struct {
	target
	invalidation
	put   []any  // The command of a put.
	id    string // The change that it closes or opens, if any.
	opens bool
}

func (w write) command(ctx context.Context) *redis.Cmd {
	args := slices.Clone(w.put)
	if args == nil {
		args = w.args(w.target)
	}
	if args = withVersion(args, w.version); w.opens {
		return redis.NewCmd(ctx, append(args, "open", w.id, millis(openTime))...)
	} else if w.id != "" {
		args = append(args, "close", w.id)
	}
	return redis.NewCmd(ctx, append(args, "withmark")...)
}

// A mark names a write in the history of one node. The zero mark needs no confirming.
type mark struct {
	origin string
	number uint64
}

func markOf(cmd *redis.Cmd) (m mark) {
	if reply, _ := cmd.Slice(); len(reply) == 2 && reply[1] != nil {
		origin, number, _ := strings.Cut(fmt.Sprint(reply[1]), ":")
		m.origin = origin
		m.number, _ = strconv.ParseUint(number, 10, 64)
	}
	return m
}

// An outbox sends writes, and keeps each as an invalidation until no failover can lose it. It has a
// goroutine only while it holds something.
type outbox struct {
	server   *server
	policy   *policy
	siblings *siblings

	mu       sync.Mutex
	sent     map[target]sentWrite
	unsent   map[target]unsentWrite
	emptied  chan struct{} // Set while the goroutine runs.
	draining bool
	closed   bool
	dropped  []string // Reported when the lock is released.
	cause    error
}

func newOutbox(s *server, p *policy, siblings *siblings) *outbox {
	return &outbox{server: s, policy: p, siblings: siblings, sent: map[target]sentWrite{}, unsent: map[target]unsentWrite{}}
}

var errOutboxFull = errors.New("the outbox is full, or closed")

type sentWrite struct {
	write
	mark
}

type unsentWrite struct {
	write
	since time.Time // Only what is sent after this takes its place.
}

// send makes one attempt at the writes, and returns the first error with its key or tag. With
// oneTry, the client makes no further attempt either.
func (o *outbox) send(ctx context.Context, writes []write, oneTry bool) (name string, err error) {
	replies, began := o.exchange(ctx, writes, oneTry)
	o.mu.Lock()
	for i, w := range writes {
		failure := replies[i].Err()
		if failure != nil && err == nil {
			name, err = w.name, failure
		}
		// A put that was refused for good has left its change open.
		failed := temporary(failure) || failure != nil && w.put != nil && w.id != ""
		if w.put = nil; failed {
			o.keepUnsent(w)
		} else if failure == nil {
			o.keepSent(w, markOf(replies[i]), began)
		}
	}
	if o.emptied == nil && len(o.sent)+len(o.unsent) > 0 {
		o.emptied = make(chan struct{})
		go o.run()
	}
	o.unlock()
	return name, o.server.explain(ctx, name, err)
}

func (o *outbox) exchange(ctx context.Context, writes []write, oneTry bool) (replies []*redis.Cmd, began time.Time) {
	replies, cmds := make([]*redis.Cmd, len(writes)), make([]redis.Cmder, len(writes))
	for i, w := range writes {
		replies[i] = w.command(ctx)
		if cmds[i] = replies[i]; oneTry {
			cmds[i] = once(replies[i])
		}
	}
	began = time.Now()
	o.server.send(ctx, cmds...)
	for _, w := range writes {
		o.siblings.forget(w.target)
	}
	return replies, began
}

// and returns a write that does what both do. If both close a change, w's ends by itself.
func (w write) and(later write) write {
	w.invalidation = invalidation{min(w.stale, later.stale), max(w.again, later.again), max(w.hold, later.hold), max(w.version, later.version)}
	if later.id != "" {
		w.id = later.id
	}
	return w
}

// keepUnsent, keepSent and drop need the lock.
func (o *outbox) keepUnsent(w write) {
	if earlier, ok := o.unsent[w.target]; ok {
		w = earlier.and(w)
	} else if o.closed || len(o.unsent) >= outboxSize {
		o.drop(w.target, errOutboxFull)
		return
	} else {
		o.siblings.countUnsent(w.target, 1)
	}
	o.unsent[w.target] = unsentWrite{w, time.Now()}
}

// keepSent also forgets the unsent write that w, which was sent at began, has made needless.
func (o *outbox) keepSent(w write, m mark, began time.Time) {
	if u, ok := o.unsent[w.target]; ok && !began.Before(u.since) && u.invalidation == w.invalidation && u.id == w.id {
		delete(o.unsent, w.target)
		o.siblings.countUnsent(w.target, -1)
	}
	switch earlier, ok := o.sent[w.target]; {
	case m == mark{}:
		return
	case !ok && (o.closed || len(o.sent) >= outboxSize):
		o.drop(w.target, errOutboxFull)
		return
	case ok && earlier.origin != m.origin: // The key has a new primary, which may lack the earlier write.
		o.keepUnsent(earlier.write)
	case ok:
		w, m.number = earlier.and(w), max(m.number, earlier.number)
	}
	o.sent[w.target] = sentWrite{w, m}
}

func (o *outbox) drop(t target, cause error) { o.dropped, o.cause = append(o.dropped, t.name), cause }

// unlock releases the lock, and then reports what has been dropped.
func (o *outbox) unlock() {
	names, cause := o.dropped, o.cause
	o.dropped = nil
	o.mu.Unlock()
	for _, name := range names {
		o.policy.emit(context.Background(), Event{Kind: EventDropped, Key: name, Err: cause})
	}
	if len(names) > 0 {
		message := fmt.Sprintf("dropped %d invalidations from the outbox, so old values may be served", len(names))
		o.policy.log(context.Background(), message, names[0], cause)
	}
}

func (o *outbox) run() {
	earlier := map[string]sentWrite{}
	for confirmed := time.Now(); ; {
		time.Sleep(resendEvery)
		o.mu.Lock()
		due := o.draining || time.Since(confirmed) >= confirmEvery
		o.mu.Unlock()
		if due {
			confirmed, earlier = time.Now(), o.confirm(earlier)
		}
		for o.resend() {
		}
		o.mu.Lock()
		if len(o.sent)+len(o.unsent) == 0 {
			close(o.emptied)
			o.emptied = nil
			o.mu.Unlock()
			return
		}
		o.mu.Unlock()
	}
}

// resend sends a pipeline of unsent writes, and reports whether that has left fewer.
func (o *outbox) resend() (progress bool) {
	var writes []write
	o.mu.Lock()
	for _, u := range o.unsent {
		if writes = append(writes, u.write); len(writes) == pipelineLength {
			break
		}
	}
	o.mu.Unlock()
	replies, began := o.exchange(context.Background(), writes, false)
	o.mu.Lock()
	defer o.unlock()
	for i, w := range writes {
		if err := replies[i].Err(); !temporary(err) && !o.closed {
			progress = true
			if o.keepSent(w, markOf(replies[i]), began); err != nil {
				o.drop(w.target, err)
			}
		}
	}
	return progress
}

// confirm asks about the newest mark of each origin. Under steady writes that one is never safe, so
// it also asks about an earlier one, and returns those for the next time.
func (o *outbox) confirm(earlier map[string]sentWrite) map[string]sentWrite {
	newest := map[string]sentWrite{}
	o.mu.Lock()
	for _, w := range o.sent {
		if w.number >= newest[w.origin].number {
			newest[w.origin] = w
		}
	}
	o.mu.Unlock()
	for origin, w := range newest {
		if !o.isPending(w) {
			delete(newest, origin)
		} else if old, ok := earlier[origin]; ok && old.number < w.number && o.isPending(old) {
			newest[origin] = old
		}
	}
	return newest
}

// isPending asks about a mark, and acts on the reply.
func (o *outbox) isPending(w sentWrite) bool {
	ctx := context.Background()
	cmd := redis.NewCmd(ctx, "cache.confirm", w.name, fmt.Sprint(w.origin, ":", w.number))
	o.server.read(ctx, cmd)
	if temporary(cmd.Err()) || cmd.Val() == "pending" {
		return true
	}
	if cmd.Err() != nil {
		o.policy.warn(ctx, "cannot confirm invalidations, so a failover may lose them", w.name, cmd.Err())
	}
	lost := cmd.Val() == "lost"
	o.mu.Lock()
	defer o.unlock()
	for target, other := range o.sent {
		if other.origin == w.origin && (lost || other.number <= w.number) {
			if delete(o.sent, target); lost {
				o.keepUnsent(other.write)
			}
		}
	}
	return false
}

// close waits until the outbox is empty or the time is up, and drops what is left.
func (o *outbox) close(deadline time.Time) {
	o.mu.Lock()
	emptied := o.emptied
	o.draining = true
	o.mu.Unlock()
	if emptied != nil {
		sleep(context.Background(), emptied, time.Until(deadline))
	}
	o.mu.Lock()
	defer o.unlock()
	for target := range o.unsent {
		o.siblings.countUnsent(target, -1)
		delete(o.sent, target)
		o.drop(target, ErrClosed)
	}
	for target := range o.sent {
		o.drop(target, ErrClosed)
	}
	o.sent, o.unsent, o.closed = nil, nil, true
}
