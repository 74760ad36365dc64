package labs

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"

	"hydra/internal/host"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/planner"
	"hydra/vm"
	"hydra/vm/guest"
	"hydra/vm/image"
)

// bareInput returns the planner's input without anything from the files that the lab names.
func (l *Lab) bareInput(state *host.State) planner.Input {
	input := planner.Input{Lab: l.file, Host: state}
	if l.stored != nil {
		input.Allotted = l.stored.Allotted
	}
	return input
}

// inputFor returns the planner's input, with the images, keys and scripts that the lab names. Images that have yet
// to be downloaded are left out.
func (l *Lab) inputFor(state *host.State) (planner.Input, error) {
	input := l.bareInput(state)
	input.Images, input.Setups = map[labfile.Image]*image.Image{}, map[string]guest.Setup{}
	var qemu *vm.Account
	if state.Libvirt != nil {
		qemu = state.Libvirt.QEMU
	}
	var errs []error
	collect := func(err error) {
		if err != nil && !slices.ContainsFunc(errs, func(other error) bool { return other.Error() == err.Error() }) {
			errs = append(errs, err)
		}
	}
	for _, machine := range l.file.VMs {
		var err error
		if l.stored != nil {
			input.Setups[machine.Name] = l.stored.Setups[machine.Name]
		} else {
			input.Setups[machine.Name], err = l.file.SetupOf(machine)
			collect(err)
		}
		if source := machine.Image; input.Images[source] == nil {
			input.Images[source], err = l.findImage(source, qemu)
			collect(err)
		}
	}
	files, _ := os.ReadDir(vm.PoolPath(planner.PoolName(l.Name())))
	input.PoolDirInUse = len(files) > 0
	return input, errors.Join(errs...)
}

// findImage inspects an image on this host. It returns nil for one that has yet to be downloaded.
func (l *Lab) findImage(source labfile.Image, qemu *vm.Account) (*image.Image, error) {
	switch {
	case source.Checksum == "":
		return image.Find(source.Name, l.file.Path(source.Name), qemu)
	case image.HostCache.Has(source.Checksum):
		return image.Find(source.Name, image.HostCache.Path(source.Checksum), qemu)
	}
	return nil, nil
}

// downloads returns the images that the lab gives by URL and that are not in the cache.
func (l *Lab) downloads() (missing []labfile.Image) {
	for _, machine := range l.file.VMs {
		source := machine.Image
		listed := slices.ContainsFunc(missing, func(other labfile.Image) bool { return other.Checksum == source.Checksum })
		if source.Checksum != "" && !listed && !image.HostCache.Has(source.Checksum) {
			missing = append(missing, source)
		}
	}
	return missing
}

// download fetches the missing images into the cache. It holds no lock, so that a slow server keeps no other lab
// waiting.
func (l *Lab) download(ctx context.Context, options Options) error {
	missing := l.downloads()
	if len(missing) == 0 {
		return nil
	}
	// Plan first, so that nothing is downloaded for a lab that cannot be placed.
	if _, err := l.preview(ctx, options); err != nil {
		return err
	}
	for _, source := range missing {
		event := Event{Message: "download " + path.Base(image.Shown(source.Name))}
		err := image.HostCache.Fetch(ctx, source.Name, source.Checksum, func(done, total int64) {
			event.Bytes, event.TotalBytes = done, max(total, 0)
			options.report(event)
		})
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if err != nil {
			return err
		}
		event.Finished = true
		options.report(event)
	}
	return nil
}
