package cacheguard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	probeInterval = 250 * time.Millisecond
	// directRetry is the RetryAfter of a caller that found no place for a direct load.
	directRetry = time.Second
)

// outages remembers the nodes that do not answer, so that a cache with direct loads does not pay
// the client's timeout on every call. Calls start probes in the background, which end an outage.
type outages struct {
	any   atomic.Bool
	mu    sync.Mutex
	nodes map[string]*outage // By address. "" stands for every node.
}

type outage struct {
	key       string // A key of that node.
	confirmed bool
	probing   bool
	probed    time.Time
}

// nodeOf returns "" where there is one server, or the key's is not known.
func (s *server) nodeOf(ctx context.Context, key string) string {
	if cluster, ok := s.client.(interface {
		MasterForKey(context.Context, string) (*redis.Client, error)
	}); ok {
		if node, err := cluster.MasterForKey(ctx, key); err == nil {
			return node.Options().Addr
		}
	}
	return ""
}

// isDown reports whether the policy has key loaded directly, without a try at Redis.
func (e *engine) isDown(ctx context.Context, p *policy, key string) bool {
	o := &e.outages
	if p.directLoads == 0 || !o.any.Load() {
		return false
	}
	down := func(node string) bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		for node, out := range o.nodes {
			e.probe(ctx, p, node, out)
		}
		return o.nodes[node] != nil && o.nodes[node].confirmed
	}
	return down("") || !e.oneNode && down(e.nodeOf(ctx, key))
}

// goesDirect takes note of a read's error, and reports whether the policy has key loaded directly.
func (e *engine) goesDirect(ctx context.Context, p *policy, key string, err error) bool {
	if p.directLoads == 0 {
		return false
	}
	unavailable := errors.Is(err, ErrUnavailable)
	// If callers' deadlines are shorter than the client's timeout, only a probe can see an outage.
	if silent := unavailable && unreachable(err); silent || errors.Is(err, context.DeadlineExceeded) {
		if e.noteOutage(ctx, p, key, silent) {
			p.log(ctx, "loading directly until Redis answers", key, err)
		}
	} else if unavailable {
		p.log(ctx, "loading directly", key, err)
	}
	if unavailable {
		p.emit(ctx, Event{Kind: EventError, Key: key, Err: err})
	}
	return unavailable
}

// noteOutage reports whether it has newly confirmed one.
func (e *engine) noteOutage(ctx context.Context, p *policy, key string, confirmed bool) bool {
	node := e.nodeOf(ctx, key)
	o := &e.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	out := o.nodes[node]
	if out == nil {
		if out = (&outage{key: key}); o.nodes == nil {
			o.nodes = map[string]*outage{}
		}
		o.nodes[node] = out
		o.any.Store(true)
	}
	news := confirmed && !out.confirmed
	out.confirmed = out.confirmed || confirmed
	e.probe(ctx, p, node, out)
	return news
}

// probe needs the lock of the outages.
func (e *engine) probe(ctx context.Context, p *policy, node string, out *outage) {
	if out.probing || time.Since(out.probed) < probeInterval {
		return
	}
	out.probing = e.spawn(func() {
		ctx := context.WithoutCancel(ctx)
		cmd := redis.NewStringCmd(ctx, "cache.fresh", out.key)
		e.read(ctx, cmd)
		o := &e.outages
		o.mu.Lock()
		down, known := unreachable(cmd.Err()), out.confirmed
		if out.probing, out.probed, out.confirmed = false, time.Now(), down; !down {
			delete(o.nodes, node)
			o.any.Store(len(o.nodes) > 0)
		}
		o.mu.Unlock()
		if down && !known {
			p.log(ctx, "loading directly until Redis answers", out.key, cmd.Err())
		}
	})
}

// A directLimit names a set of slots for direct loads. A call may override their count. Each depth
// has its own, or loaders that fetch could take them all and then wait for one.
type directLimit struct{ count, depth int }

// flyDirect is fly without Redis: the lock is this process's, and a slot stands in for the gate.
func (e *engine) flyDirect(f *flight) {
	limit := directLimit{f.direct, f.depth}
	e.mu.Lock()
	slots := e.directSlots[limit]
	if slots == nil {
		slots = make(chan struct{}, f.direct)
		e.directSlots[limit] = slots
	}
	e.mu.Unlock()
	busy := answer{status: statusBusy, time: directRetry}

	for group := e.gather(f); group != nil; group = e.gather(f) {
		select {
		case slots <- struct{}{}:
		default:
			if e.holdUp(f, busy); !e.takeSlot(slots) {
				continue
			}
		}
		if group = e.gather(f); group == nil {
			<-slots
			return
		}
		ended := make(chan struct{})
		h := e.deliver(f, group, answer{status: statusMiss, floor: noVersion}, func() { <-slots; close(ended) })
		if h == nil {
			<-slots
			continue
		}
		e.holdUp(f, busy)
		sleep(e.lifetime, ended, h.policy.maxLoad)
	}
}

func (e *engine) takeSlot(slots chan struct{}) bool {
	timer := time.NewTimer(reviewEvery)
	defer timer.Stop()
	select {
	case slots <- struct{}{}:
		return true
	case <-timer.C:
	case <-e.lifetime.Done():
	}
	return false
}
