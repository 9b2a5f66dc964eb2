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
	// trackingTime is how long a primary's connections and copies last. It bounds the harm of one that
	// has been replaced and does not know.
	trackingTime = time.Minute
	// pingEvery is how soon a broken connection is noticed: the server ends the tracking of a closed
	// reader, and tells nobody. So is a primary that the client has left, which may still answer.
	pingEvery = time.Second
	// maxWanted is how many keys wait to be copied. A key that is hot will soon be wanted again.
	maxWanted = 64
)

// A localCache keeps copies of values, which CLIENT TRACKING keeps right. Each primary has two
// connections: a reader, whose keys the server tracks, and a listener, to which it reports their
// changes. A copy is made in the background and comes only from the reader, so it is never a value
// that was handed over or whose fill was refused.
type localCache struct {
	engine *engine

	mu     sync.Mutex
	copies map[string]*localCopy
	wanted map[string]chan string // The keys to copy, by the address of their primary.
}

// A localCopy is zero while it is being read.
type localCopy struct {
	status, value string
	freshUntil    time.Time
}

func newLocalCache(e *engine) *localCache {
	c := &localCache{engine: e, copies: map[string]*localCopy{}, wanted: map[string]chan string{}}
	e.siblings.locals.Store(c, nil)
	return c
}

// get answers from a copy that stays fresh for margin. If there is none, it has one made.
func (c *localCache) get(ctx context.Context, key string, margin time.Duration) answer {
	c.mu.Lock()
	if held := c.copies[key]; held != nil && time.Until(held.freshUntil) > margin {
		defer c.mu.Unlock()
		return answer{status: held.status, value: held.value}
	}
	c.mu.Unlock()
	// The reader has none of the client's hooks, so it would miss a prefix that they add.
	if e := c.engine; e.keepsKeys(ctx, key) {
		if primary := e.primaryOf(ctx, key); primary != nil {
			select {
			case c.wantedFrom(primary, key) <- key:
			default:
			}
		}
	}
	return answer{}
}

// wantedFrom returns the queue of the key's primary, whose tracking it starts if need be.
func (c *localCache) wantedFrom(primary *redis.Options, key string) chan<- string {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, wanted := c.engine, c.wanted[primary.Addr]
	if wanted == nil {
		wanted = make(chan string, maxWanted)
		c.wanted[primary.Addr] = wanted
		e.spawn(func() {
			if err := c.track(*primary, key, wanted); err != nil && !e.closed.Load() {
				e.policy.log(e.lifetime, "keeping no local copies for now, as tracking failed", primary.Addr, err)
				sleep(e.lifetime, nil, pingEvery)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.wanted, primary.Addr)
		})
	}
	return wanted
}

// track copies the wanted keys until a connection fails, the first key has another primary, or
// trackingTime has passed.
func (c *localCache) track(o redis.Options, first string, wanted <-chan string) error {
	ctx, cancel := context.WithTimeout(c.engine.lifetime, trackingTime)
	defer cancel()
	address := locate(ctx, &o)
	var lastID atomic.Int64
	onConnect := o.OnConnect
	o.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		id, err := conn.ClientID(ctx).Result()
		if lastID.Store(id); err == nil && onConnect != nil {
			return onConnect(ctx, conn)
		}
		return err
	}
	client := newClientLike(o)
	defer client.Close()
	listener, reader := client.Subscribe(ctx, "__redis__:invalidate"), client.Conn()
	defer listener.Close()
	if _, err := listener.ReceiveTimeout(ctx, spareTimeout); err != nil {
		return err
	}
	if err := reader.Process(ctx, redis.NewCmd(ctx, "client", "tracking", "on", "redirect", lastID.Load())); err != nil {
		return err
	}
	c.engine.spawn(func() {
		c.listen(ctx, listener)
		cancel()
		c.forget(anyTag) // Messages may be lost from now on.
	})
	pings := time.NewTicker(pingEvery)
	defer pings.Stop()
	var err error
	for err == nil && ctx.Err() == nil {
		select {
		case key := <-wanted:
			err = c.copy(ctx, &server{client: reader}, key)
		case <-pings.C:
			if locate(ctx, c.engine.primaryOf(ctx, first)) != address {
				return nil
			}
			err = errors.Join(listener.Ping(ctx), reader.Ping(ctx).Err())
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// listen returns when the connection fails or is silent. To go-redis, a flush's message is a failure.
func (c *localCache) listen(ctx context.Context, listener *redis.PubSub) {
	for {
		received, err := listener.ReceiveTimeout(ctx, 3*pingEvery)
		if err != nil {
			return
		}
		if message, ok := received.(*redis.Message); ok {
			for _, key := range message.PayloadSlice {
				c.forget(target{name: key})
			}
		}
	}
}

// copy returns only an error that is not the key's own.
func (c *localCache) copy(ctx context.Context, reader *server, key string) error {
	held, sent := new(localCopy), time.Now()
	c.mu.Lock()
	// Each miss has asked for the key. To read it again would cause more misses, without end.
	if earlier := c.copies[key]; ctx.Err() != nil || earlier != nil && earlier.freshUntil.After(sent) {
		c.mu.Unlock()
		return nil
	}
	c.copies[key] = held // A change's message can overtake the reply. It then removes this.
	c.mu.Unlock()
	a := reader.peek(ctx, question{key: key})[0]
	if a.time < 0 {
		a.time = maxDuration
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A logical expiry changes nothing in the key, so no message announces it.
	if *held = (localCopy{a.status, a.value, sent.Add(a.time)}); a.status == "" {
		delete(c.copies, key)
	}
	for other := range c.copies { // In a random order.
		if len(c.copies) <= c.engine.policy.localSize {
			break
		}
		delete(c.copies, other)
	}
	if replied(a.err, "WRONGTYPE", "MOVED", "ASK ") {
		return nil
	}
	return a.err
}

func (c *localCache) forget(t target) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.tag {
		clear(c.copies)
	} else {
		delete(c.copies, t.name)
	}
}
