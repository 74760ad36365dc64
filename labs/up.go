package labs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sync/errgroup"

	"hydra/internal/change"
	"hydra/internal/host"
	"hydra/internal/poll"
	"hydra/internal/problem"
	"hydra/labs/internal/image"
	"hydra/labs/internal/record"
	"hydra/vm"
)

const defaultBootTimeout = 5 * time.Minute

func (o Options) begin(ctx context.Context, conn *vm.Conn, lab string) (*change.Session, error) {
	session, err := change.Begin(ctx, conn, change.Options{Report: func(vm, message string, finished bool) {
		o.report(Event{VM: vm, Message: message, Finished: finished})
	}})
	if err != nil {
		return nil, err
	}
	if _, err := session.ActAs(ctx, change.LabOwner(lab)); err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return session, nil
}

// Up makes the host match the lab, and returns the plan that it carried out once
// every guest has its address and RDMA device. If anything fails or ctx ends,
// this run's changes are undone.
func (l *Lab) Up(ctx context.Context, options Options) (*Plan, error) {
	if options.DryRun {
		return l.preview(ctx, options.Persist)
	}
	if err := host.RequireRoot("bring a lab up"); err != nil {
		return nil, err
	}
	conn, err := vm.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	session, err := options.begin(ctx, conn, l.Name())
	if err != nil {
		return nil, err
	}
	defer session.Close()

	state, plan, err := l.planHere(ctx, conn, options.Persist)
	if err != nil {
		return nil, err
	}
	err = session.Apply(ctx, plan.Steps, plan.Shared, func() error {
		guests, ctx := errgroup.WithContext(ctx)
		for _, machine := range plan.Machines {
			guests.Go(func() error { return awaitGuest(ctx, conn, machine, options) })
		}
		return guests.Wait()
	})
	if err != nil {
		return nil, err
	}
	return l.describe(state, plan), nil
}

// wait is what a guest has yet to do, and what to try if it never does.
type wait struct{ what, fix string }

func awaitGuest(ctx context.Context, conn *vm.Conn, machine *record.Machine, options Options) error {
	limit := cmp.Or(options.BootTimeout, defaultBootTimeout)
	var last wait
	err := poll.Until(ctx, limit, func() (bool, error) {
		pending, err := guestLacks(ctx, conn, machine)
		if pending == nil || err != nil {
			return true, err
		}
		if *pending != last {
			last = *pending
			options.report(Event{VM: machine.Name, Message: "waiting for " + last.what})
		}
		return false, nil
	})
	if errors.Is(err, poll.ErrTimeout) {
		return problem.New(fmt.Sprintf("%s: gave up after %s of waiting for %s%s", machine.Name, limit, last.what, consoleTail(machine.Domain())),
			last.fix+"; a slow guest may need a longer --timeout")
	}
	if err == nil {
		options.report(Event{VM: machine.Name, Message: "ready", Finished: true})
	}
	return err
}

// guestLacks returns nil once the guest is ready.
func guestLacks(ctx context.Context, conn *vm.Conn, machine *record.Machine) (*wait, error) {
	guest, err := conn.Inspect(ctx, machine.Domain())
	switch {
	case errors.Is(err, vm.ErrNoAgent):
		return &wait{"its guest agent", "use an image that boots with a BIOS, and " + image.AddPackages}, nil
	case err != nil:
		return nil, fmt.Errorf("%w%s", err, consoleTail(machine.Domain()))
	case guest.Failure != "":
		return nil, problem.New(machine.Name+": "+guest.Failure, "mend the image, and bring the lab up again")
	case !guest.SetUp:
		return &wait{"cloud-init", "use an image with cloud-init and its NoCloud source"}, nil
	}
	for _, nic := range machine.NICs {
		if port, found := guest.Port(nic.Guest()); !found || !port.Active {
			return &wait{"RDMA on " + nic.Interface, "check the PF's cable, the image's driver for it and, on InfiniBand, the subnet manager"}, nil
		}
	}
	return nil, nil
}

// consoleTail is read before a rollback removes the log.
func consoleTail(domain string) string {
	const wanted = 10
	log, _ := os.ReadFile(vm.ConsoleLog(domain))
	// A guest must not be able to send escape sequences to root's terminal.
	printable := strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, string(log))
	lines := strings.FieldsFunc(printable, func(r rune) bool { return r == '\n' })
	if len(lines) == 0 {
		return "; its serial console is empty"
	}
	return "; its serial console ends:\n    " + strings.Join(lines[max(0, len(lines)-wanted):], "\n    ")
}
