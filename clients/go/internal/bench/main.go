// Bench measures a hit beside go-redis's plain GET, on the server at STANDALONE_PORT.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	cacheguard "cacheguard/clients/go"
)

// Rounds are short and take turns, so that both sides meet the same noise.
const (
	rounds = 300
	calls  = 200 // In a round.
	target = 1.05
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
	compare("a string", 1, get, fetch)
	compare("a string, 20 callers", 20, get, fetch)
	check(texts.Put(ctx, "text:2", strings.Repeat("x", 50_000)))
	compare("a string of 50 kB", 1,
		func() error { _, err := client.Get(ctx, "text:2").Result(); return err },
		func() error { _, err := texts.Fetch(ctx, "text:2", miss[string]); return err })
	compare("a struct, as JSON", 1, func() error {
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
	compare("50 strings, beside MGET", 1, func() error { return client.MGet(ctx, page...).Err() }, func() error {
		_, err := texts.FetchMany(ctx, page, func(ctx context.Context, _ []string) (map[string]string, error) {
			return miss[map[string]string](ctx)
		})
		return err
	})
}

func miss[T any](context.Context) (none T, _ error) { return none, errors.New("that was no hit") }

func compare(name string, callers int, plain, library func() error) {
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
	if median(ratios) > target {
		verdict = "MISSED"
	}
	fmt.Printf("  %-24s GET %6.1f µs   Fetch %6.1f µs   %.3fx   %s\n", name, median(plains), median(libraries), median(ratios), verdict)
}

// round returns the mean latency of a call, in microseconds.
func round(callers int, call func() error) float64 {
	var group sync.WaitGroup
	each := max(calls/callers, 25)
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
