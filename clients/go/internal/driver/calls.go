package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	cacheguard "cacheguard/clients/go"
)

// A session is a client, and a cache of some type on it.
type session struct {
	client redis.UniversalClient
	prefix string
	cache  interface {
		call(context.Context, message) (any, error)
		close()
	}
}

func (d *driver) call(ctx context.Context, m message) (any, error) {
	d.mu.Lock()
	s, cancel := d.caches[m.Cache], d.cancels[m.Call]
	if m.Op == "disconnect" {
		delete(d.caches, m.Cache)
	}
	d.mu.Unlock()
	switch m.Op {
	case "open":
		return nil, d.open(m)
	case "transaction":
		run := cacheguard.Transaction
		if m.ReadOnly {
			run = cacheguard.ReadOnlyTransaction
		}
		return nil, run(ctx, func(ctx context.Context) error {
			_, err := d.ask(ctx, m.ID, "body", object{})
			return err
		})
	case "cancel":
		if cancel != nil {
			cancel()
		}
		return nil, nil
	}
	if s == nil {
		return nil, fmt.Errorf("no cache %q", m.Cache)
	}
	switch m.Op {
	case "close":
		s.cache.close()
		return nil, nil
	case "disconnect":
		return nil, s.client.Close()
	case "get":
		value, err := s.client.Get(ctx, s.prefix+m.Key).Result()
		if errors.Is(err, redis.Nil) {
			return nil, nil
		}
		return value, err
	case "setex":
		value, _ := parse[string](m.Value)
		return nil, s.client.SetEx(ctx, s.prefix+m.Key, value, time.Duration(m.Seconds)*time.Second).Err()
	case "del":
		return nil, s.client.Del(ctx, s.prefix+m.Key).Err()
	case "filter_add":
		return nil, cacheguard.NewFilter(s.client, m.Filter, cacheguard.WithPrefix(s.prefix)).Add(ctx, m.Items...)
	case "filter_rebuild":
		return nil, cacheguard.NewFilter(s.client, m.Filter, cacheguard.WithPrefix(s.prefix)).Rebuild(ctx, m.ErrorRate, m.Capacity, d.items(ctx, m.ID))
	}
	return s.cache.call(ctx, m)
}

func (d *driver) items(ctx context.Context, call int) func(func(string, error) bool) {
	return func(yield func(string, error) bool) {
		for {
			answer, err := d.ask(ctx, call, "items", object{})
			if err != nil {
				yield("", err)
			}
			if len(answer.Items) == 0 {
				return
			}
			for _, item := range answer.Items {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

func (d *driver) open(m message) error {
	client, err := m.Client.connect()
	if err != nil {
		return err
	}
	s := &session{client: client, prefix: m.Client.Prefix}
	switch m.Options.Codec {
	case "bytes":
		s.cache, err = newCache[[]byte](d, client, cacheguard.Bytes, m)
	case "json":
		s.cache, err = newCache[any](d, client, cacheguard.JSON, m)
	case "custom":
		s.cache, err = newCache[string](d, client, custom, m)
	default:
		s.cache, err = newCache[string](d, client, cacheguard.Text, m)
	}
	if err != nil {
		return errors.Join(err, client.Close())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.caches[m.Cache] = s
	return nil
}

type cache[T any] struct {
	*cacheguard.Typed[T]
	driver *driver
	client redis.UniversalClient
	prefix cacheguard.Option

	mu         sync.Mutex
	events     map[string]float64
	stopWorker func() error
}

func newCache[T any](d *driver, client redis.UniversalClient, codec cacheguard.Codec, m message) (*cache[T], error) {
	o := m.Options
	c := &cache[T]{driver: d, client: client, prefix: cacheguard.WithPrefix(m.Client.Prefix), events: map[string]float64{}}
	list, err := c.options(o)
	if err != nil {
		return nil, err
	}
	if source := o.GuardSource; source != nil {
		list = append(list, cacheguard.WithGuardSource(source.ErrorRate, source.Capacity, func(ctx context.Context, yield func(string, error) bool) {
			d.items(ctx, m.ID)(yield)
		}))
	}
	list = append(list, c.prefix, cacheguard.WithAnswerFunc(isAnswer))
	c.Typed, err = cacheguard.New[T](client, o.TTL.duration(), append(list, cacheguard.WithCodec(codec), cacheguard.WithEvents(c.count))...)
	return c, err
}

func (c *cache[T]) count(_ context.Context, event cacheguard.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.events[string(event.Kind)]++; event.Kind == cacheguard.EventLoad {
		c.events["load_ms"] += event.Duration.Seconds() * 1000
	}
}

func (c *cache[T]) close() { c.Close() }

func (c *cache[T]) call(ctx context.Context, m message) (any, error) {
	list, err := c.options(m.Options)
	if err != nil {
		return nil, err
	}
	switch m.Op {
	case "fetch":
		return c.fetch(ctx, m, list)
	case "fetch_many":
		return c.fetchMany(ctx, m, list)
	case "put", "put_many":
		return nil, c.put(ctx, m, list)
	case "invalidate", "invalidate_tag":
		return nil, c.invalidate(ctx, m)
	case "events":
		c.mu.Lock()
		defer c.mu.Unlock()
		counts := object{}
		for kind, count := range c.events {
			counts[kind] = count
		}
		return counts, nil
	}
	return c.writeBehind(ctx, m)
}

func (c *cache[T]) fetch(ctx context.Context, m message, list []cacheguard.Option) (any, error) {
	value, err := c.FetchWith(ctx, m.Key, func(ctx context.Context, load *cacheguard.Load) (none T, _ error) {
		fields := object{"floor": nil}
		if floor, ok := load.Floor(); ok {
			fields["floor"] = strconv.FormatInt(floor, 10)
		}
		answer, err := c.driver.ask(ctx, m.ID, "load", fields)
		if err = errors.Join(err, annotate(load, answer)); err != nil {
			return none, err
		}
		return parse[T](answer.Value)
	}, list...)
	if errors.Is(err, cacheguard.ErrNotFound) {
		return nil, nil
	}
	if fields, ok := any(value).(object); ok && m.Mutate {
		fields[fmt.Sprint("seen-", m.ID)] = true
	}
	return format(value), err
}

func annotate(load *cacheguard.Load, answer message) error {
	if load.AddTags(answer.Tags...); answer.Pass && answer.Error == nil {
		load.SkipCache()
	}
	if answer.Version == nil {
		return nil
	}
	version, err := parseVersion(*answer.Version)
	load.SetVersion(version)
	return err
}

func (c *cache[T]) fetchMany(ctx context.Context, m message, list []cacheguard.Option) (any, error) {
	values, err := c.FetchManyWith(ctx, m.Keys, func(ctx context.Context, loads []*cacheguard.Load) (map[string]T, error) {
		var keys []string
		for _, load := range loads {
			keys = append(keys, load.Key())
		}
		answer, err := c.driver.ask(ctx, m.ID, "load_many", object{"keys": keys})
		rows := map[string]T{}
		for _, load := range loads {
			err = errors.Join(err, annotate(load, answer.Rows[load.Key()]))
		}
		for key, row := range answer.Rows {
			if err == nil && !isNull(row.Value) {
				rows[key], err = parse[T](row.Value)
			}
		}
		return rows, err
	}, list...)
	formatted := object{}
	for key, value := range values {
		formatted[key] = format(value)
	}
	return formatted, err
}

func (c *cache[T]) put(ctx context.Context, m message, list []cacheguard.Option) error {
	if m.Op == "put" {
		value, err := parse[T](m.Value)
		if err == nil {
			return c.Put(ctx, m.Key, value, list...)
		}
		return c.PutMany(ctx, []cacheguard.Row[T]{{Key: m.Key, NotFound: true}}, list...)
	}
	var rows []cacheguard.Row[T]
	for key, raw := range m.Values {
		value, _ := parse[T](raw)
		rows = append(rows, cacheguard.Row[T]{Key: key, Value: value, NotFound: isNull(raw)})
	}
	return c.PutMany(ctx, rows, list...)
}

func (c *cache[T]) invalidate(ctx context.Context, m message) error {
	list, err := withVersion(nil, m.Version, cacheguard.AtVersion)
	if err != nil {
		return err
	}
	list = withTime(withTime(list, m.Stale, cacheguard.KeepStale), m.Again, cacheguard.Again)
	if m.Op == "invalidate" {
		return c.Invalidate(ctx, m.Key, list...)
	}
	return c.InvalidateTag(ctx, m.Tag, list...)
}
