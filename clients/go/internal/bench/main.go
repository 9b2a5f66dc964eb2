// Bench measures hits and misses beside go-redis's plain GET and SETEX, on the server at STANDALONE_PORT.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	cacheguard "cacheguard/clients/go"
)

// Rounds are short and take turns, so that both sides meet the same noise.
const (
	rounds = 300
	calls  = 50 // In a round.
)

type product struct {
	ID          int      `json:"id"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Tags        []string `json:"tags"`
}

func main() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Getenv("STANDALONE_PORT")})
	texts, err := cacheguard.New[string](client, time.Hour)
	check(err)
	products, err := cacheguard.New[product](client, time.Hour)
	check(err)
	text := strings.Repeat("x", 200)
	check(texts.Put(ctx, "text:1", text))
	check(products.Put(ctx, "product:1", product{1, "Lamp", text[:130], []string{"home", "light"}}))

	get := func() error { _, err := client.Get(ctx, "text:1").Result(); return err }
	fetch := func() error { _, err := texts.Fetch(ctx, "text:1", miss[string]); return err }
	fmt.Printf("go-redis %s; the median of %d rounds\n", redis.Version(), rounds)
	compare(1.05, "a string", 1, get, fetch)
	compare(1.05, "a string, 20 callers", 20, get, fetch)
	check(texts.Put(ctx, "text:2", strings.Repeat("x", 50_000)))
	compare(1.05, "a string of 50 kB", 1,
		func() error { _, err := client.Get(ctx, "text:2").Result(); return err },
		func() error { _, err := texts.Fetch(ctx, "text:2", miss[string]); return err })
	compare(1.05, "a struct, as JSON", 1, func() error {
		data, err := client.Get(ctx, "product:1").Bytes()
		check(err)
		return json.Unmarshal(data, new(product))
	}, func() error {
		_, err := products.Fetch(ctx, "product:1", miss[product])
		return err
	})
	page := make([]string, 50)
	for i := range page {
		page[i] = fmt.Sprint("page:", i)
		check(texts.Put(ctx, page[i], text))
	}
	compare(0, "50 strings, beside MGET", 1, func() error { return client.MGet(ctx, page...).Err() }, func() error {
		_, err := texts.FetchMany(ctx, page, func(ctx context.Context, _ []string) (map[string]string, error) {
			return miss[map[string]string](ctx)
		})
		return err
	})

	local, err := cacheguard.New[string](client, time.Hour, cacheguard.WithLocalCache(100))
	check(err)
	compare(0, "a string, from the local cache", 1, get, func() error { _, err := local.Fetch(ctx, "text:1", miss[string]); return err })
	check(local.Close())

	lamp := product{1, "Lamp", text[:130], []string{"home", "light"}}
	misses(client, "a string", text, func(s string) (any, error) { return s, nil }, func(string) error { return nil })
	misses(client, "a struct", lamp, func(p product) (any, error) { return json.Marshal(p) }, func(data string) error {
		return json.Unmarshal([]byte(data), new(product))
	})
}

// misses measures a loader that costs nothing. The context can be cancelled, as a request's can.
func misses[T any](client *redis.Client, name string, row T, encode func(T) (any, error), decode func(string) error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	const ttl = 5 * time.Minute
	cache, err := cacheguard.New[T](client, ttl)
	check(err)
	defer cache.Close()
	plain := func(key string) error {
		if reply := client.Get(ctx, key); reply.Err() == nil {
			return decode(reply.Val())
		}
		data, err := encode(row)
		check(err)
		return client.SetEx(ctx, key, data, ttl).Err()
	}
	// The least that any library can do: the same two commands, and nothing else.
	bare := func(key string) error {
		reply, err := client.Do(ctx, "cache.getlock", key, "withttl", "withversion").Slice()
		if check(err); reply[0] == "hit" {
			return decode(reply[1].(string))
		} else if reply[2] == nil { // Another caller is loading.
			return nil
		}
		data, err := encode(row)
		check(err)
		return client.Do(ctx, "cache.setjitter", key, data, "5m", "token", reply[2]).Err()
	}
	library := func(key string) error {
		_, err := cache.Fetch(ctx, key, func(context.Context) (T, error) { return row, nil })
		return err
	}
	// One call in every has a new key, and the others have one of 1,000.
	keyed := func(prefix string, every int64, call func(string) error) func() error {
		var calls atomic.Int64
		return func() error {
			n := calls.Add(1)
			if n%every != 0 {
				n = -(n % 2000)
			}
			return call(prefix + strconv.FormatInt(n, 10))
		}
	}
	measure := func(target float64, name string, callers int, every int64, call func(string) error) {
		compare(target, name, callers, keyed("a:", every, plain), keyed("b:", every, call))
		check(client.FlushAll(ctx).Err())
	}
	measure(1.25, name+", a miss", 1, 1, library)
	measure(0, "  the bare commands", 1, 1, bare)
	measure(1/0.9, name+", 50% hits, 16 callers", 16, 2, library)
	measure(0, "  the bare commands", 16, 2, bare)
}

func miss[T any](context.Context) (none T, _ error) { return none, errors.New("that was no hit") }

// compare prints the ratio of the times, and whether that is within a target that is not zero.
func compare(target float64, name string, callers int, plain, library func() error) {
	var plains, libraries, ratios []float64
	for i := -rounds / 10; i < rounds; i++ { // It warms up first.
		var p, l float64
		if i%2 == 0 {
			p, l = round(callers, plain), round(callers, library)
		} else {
			l, p = round(callers, library), round(callers, plain)
		}
		if i >= 0 {
			plains, libraries, ratios = append(plains, p), append(libraries, l), append(ratios, l/p)
		}
	}
	verdict := "met"
	if target == 0 {
		verdict = ""
	} else if median(ratios) > target {
		verdict = "MISSED"
	}
	fmt.Printf("  %-32s plain %6.1f µs   Fetch %6.1f µs   %.3fx   %s\n", name, median(plains), median(libraries), median(ratios), verdict)
}

// round returns the mean latency of a call, in microseconds.
func round(callers int, call func() error) float64 {
	var group sync.WaitGroup
	each := max(calls/callers, 10)
	began := time.Now()
	for i := 0; i < callers; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for i := 0; i < each; i++ {
				check(call())
			}
		}()
	}
	group.Wait()
	return time.Since(began).Seconds() * 1e6 / float64(each)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
