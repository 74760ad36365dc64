package steps

import (
	"context"
	"io/fs"
	"slices"
	"strings"

	"hydra/internal/change/journal"
	"hydra/vm"
)

// attachValue is true while the live or the stored definition has the function.
type attachValue struct {
	Attached bool `json:"attached"`
}

// Attach gives a PCI function to any domain. A slash can part the two in the target,
// since libvirt allows none in a domain's name.
func Attach(domain, address, name string) journal.Step {
	return step(KindAttach, domain+"/"+address, "attach "+name+" to "+domain, "detach "+name+" from "+domain,
		journal.ValueOf(attachValue{}), journal.ValueOf(attachValue{Attached: true}))
}

// Detach takes away a function that hydra did not attach.
func Detach(domain, address, name string) journal.Step {
	return Attach(domain, address, name).Reversed()
}

// IsDetach says whether Detach made a step.
func IsDetach(s journal.Step) bool { return s.Kind == KindAttach && s.After["attached"] == false }

func (h *Host) readAttach(ctx context.Context, target string) (attachValue, error) {
	name, address, _ := strings.Cut(target, "/")
	domain, err := h.Libvirt.Describe(ctx, name)
	if err != nil {
		return attachValue{}, err
	}
	if domain == nil {
		return attachValue{}, fs.ErrNotExist
	}
	return attachValue{slices.ContainsFunc(domain.Functions, func(f vm.Function) bool { return f.Address == address })}, nil
}

func (h *Host) writeAttach(ctx context.Context, target string, want attachValue, _ any) error {
	name, address, _ := strings.Cut(target, "/")
	if want.Attached {
		return h.Libvirt.Attach(ctx, name, address)
	}
	return h.Libvirt.Detach(ctx, name, address, h.DetachTimeout)
}
