package gpudirect

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyLinksThatShareNothingRunAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			cards         string
			most, seconds int
		}{{"abcd", 8, 3}, {"abcd", 1, 6}, {"abcc", 8, 5}} {
			var ladders []*ladder
			for i := range c.cards {
				for j := range i {
					link := Link{Ends: [2]Endpoint{{Card: c.cards[i : i+1]}, {Card: c.cards[j : j+1]}}}
					ladders = append(ladders, newLadder(link, Options{}))
				}
			}
			start := time.Now()
			climbConcurrently(t.Context(), ladders, c.most, func(*ladder, context.Context) { time.Sleep(time.Second) })
			if took := time.Since(start); took != time.Duration(c.seconds)*time.Second {
				t.Errorf("%+v took %s on the test's own clock", c, took)
			}
		}
	})
}
