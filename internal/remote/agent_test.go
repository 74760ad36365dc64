package remote

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
)

// TestMain lets the test binary stand in for an agent of the first release, which runs commands and has no call for a snapshot.
func TestMain(m *testing.M) {
	if !slices.Contains(os.Args, AgentCommand) {
		os.Exit(m.Run())
	}
	echo := Handle(func(_ context.Context, args []string, _ func(any)) (outcome, error) {
		return outcome{Stdout: []byte(strings.Join(args, " "))}, nil
	})
	if Serve(context.Background(), os.Stdin, os.Stdout, map[string]Handler{OpHydra: echo}) != nil {
		os.Exit(1)
	}
}

func TestAnAgentOfTheFirstReleaseGivesASnapshot(t *testing.T) {
	here, err := Reach(ThisMachine)
	if err != nil {
		t.Fatal(err)
	}
	defer here.Close()
	agent, err := here.StartAgent(t.Context(), os.Args[0])
	if err != nil {
		t.Fatal(err)
	}
	defer agent.Close()
	if snapshot, err := agent.Snapshot(t.Context()); err != nil || string(snapshot) != "snapshot -" {
		t.Errorf("got %q, %v", snapshot, err)
	}
}
