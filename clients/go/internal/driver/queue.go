package main

import (
	"context"
	"fmt"
	"strconv"

	cacheguard "cacheguard/clients/go"
)

func (c *cache[T]) writeBehind(ctx context.Context, m message) (any, error) {
	queue := c.Queue(m.Queue)
	switch m.Op {
	case "wb_set":
		value, err := parse[T](m.Value)
		if err != nil {
			return nil, err
		}
		return nil, queue.Set(ctx, m.Key, value)
	case "wb_delete":
		return nil, queue.Delete(ctx, m.Key)
	case "wb_increment":
		by, err := m.By.Int64()
		if err != nil {
			return nil, err
		}
		sum, err := queue.Increment(ctx, m.Key, by, func(ctx context.Context) (int64, error) { return c.seed(ctx, m.ID) })
		return strconv.FormatInt(sum, 10), err
	case "wb_start":
		c.startWorker(queue, m)
		return nil, nil
	case "wb_stop":
		c.mu.Lock()
		stop := c.stopWorker
		c.mu.Unlock()
		return nil, stop()
	}
	return nil, fmt.Errorf("no op %q", m.Op)
}

func (c *cache[T]) seed(ctx context.Context, call int) (int64, error) {
	answer, err := c.driver.ask(ctx, call, "load", object{"floor": nil})
	if err != nil {
		return 0, err
	}
	text, err := parse[string](answer.Value)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

func (c *cache[T]) startWorker(queue *cacheguard.Queue[T], m message) {
	flush := func(ctx context.Context, writes []cacheguard.Write[T]) error {
		var list []object
		for _, w := range writes {
			write := object{"key": w.Key, "value": format(w.Value), "sequence": strconv.FormatInt(w.Sequence, 10)}
			if w.Deleted {
				write["value"] = nil
			}
			list = append(list, write)
		}
		_, err := c.driver.ask(ctx, m.ID, "flush", object{"writes": list})
		return err
	}
	list := withTime(with(nil, m.Count, cacheguard.ClaimCount), m.Claim, cacheguard.ClaimTime)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- queue.Work(ctx, flush, list...) }()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopWorker = func() error {
		cancel()
		return <-ended
	}
}
