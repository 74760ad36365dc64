package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	"hydra/internal/base/problem"
	"hydra/internal/base/supervise"
)

func TestALostConnectionCancelsACallAndWaitsForItsEnd(t *testing.T) {
	undone := false
	err := Serve(t.Context(), strings.NewReader(`{"version":1,"id":0,"op":"work","body":1}`), io.Discard, map[string]Handler{
		"work": Handle(func(ctx context.Context, _ int, _ func(any)) (int, error) {
			<-ctx.Done()
			undone = true
			return 0, nil
		}),
	})
	if err != nil || !undone {
		t.Errorf("it ended first: %v", err)
	}
}

func TestAFailureKeepsItsFixAndItsKind(t *testing.T) {
	for _, err := range []error{problem.Input("a", "b"), problem.New("a", "b"), errors.Join(problem.Input("a", "b"), io.EOF)} {
		if got := failureOf(err).err(); got.Error() != err.Error() || problem.IsInput(got) != problem.IsInput(err) {
			t.Errorf("%v became %v", err, got)
		}
	}
}

func FuzzServe(f *testing.F) {
	f.Add(`{"version":1,"id":0,"op":"echo","body":"x"}{"version":1,"id":0,"cancel":true}{"version":2,"id":1,"op":"echo"}`)
	f.Fuzz(func(t *testing.T, input string) {
		var out bytes.Buffer
		echo := Handle(func(_ context.Context, text string, _ func(any)) (string, error) { return text, nil })
		_ = Serve(t.Context(), strings.NewReader(input), &out, map[string]Handler{"echo": echo})
		for line := range strings.Lines(strings.TrimPrefix(out.String(), "\n"+supervise.Started+"\n")) {
			var reply frame
			if json.Unmarshal([]byte(line), &reply) != nil || !reply.Done || (reply.Body == nil) == (reply.Failure == nil) {
				t.Errorf("answered %q", line)
			}
		}
	})
}
