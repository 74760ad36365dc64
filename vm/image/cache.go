package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"hydra/internal/base/problem"
	"hydra/vm"
)

const stallLimit = 2 * time.Minute

// Cache is a folder of downloaded images, each named by its checksum.
type Cache string

// HostCache is this host's cache. The dot in its name keeps it apart from the labs' pools, whose names have
// none.
const HostCache Cache = vm.ImageDir + "/hydra.cache"

// Path is where the image with that checksum is or will be.
func (c Cache) Path(checksum string) string { return filepath.Join(string(c), checksum[:32]+".img") }

// Has says whether an image has been downloaded.
func (c Cache) Has(checksum string) bool {
	_, err := os.Stat(c.Path(checksum))
	return err == nil
}

// Shown returns a URL that is safe to print, without the password or token that it may hold.
func Shown(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return address
	}
	parsed.User, parsed.RawQuery = nil, ""
	return parsed.String()
}

// Fetch downloads an image into the cache. The file appears there only when it is complete and matches the
// checksum. progress gets a total of -1 if the server does not give the size.
func (c Cache) Fetch(ctx context.Context, address, checksum string, progress func(done, total int64)) error {
	if err := c.prepare(); err != nil {
		return err
	}
	defer os.Remove(string(c)) // if it is empty
	file, err := renameio.NewPendingFile(c.Path(checksum), renameio.WithTempDir(string(c)), renameio.WithStaticPermissions(0o444))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	sum := sha256.New()
	if len(checksum) == 2*sha512.Size {
		sum = sha512.New()
	}
	if err := download(ctx, address, io.MultiWriter(file, sum), progress); err != nil {
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		return problem.New(fmt.Sprintf("could not download %s: %v", Shown(address), err),
			"check the URL, the free space in "+filepath.Dir(string(c))+" and, since sudo drops it, https_proxy")
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != checksum {
		return problem.Input(fmt.Sprintf("%s has the checksum %s, not %s, so it was discarded", Shown(address), got, checksum),
			"compare `checksum:` with its publisher's list; an image called latest changes, so use a dated one")
	}
	if found, err := examine(file.Name()); err != nil || found.Layered {
		return problem.Input(Shown(address)+" is neither a whole qcow2 nor a bootable raw disk",
			"use the URL of an image that is not compressed and has no backing file")
	}
	return file.CloseAtomicallyReplace()
}

// prepare makes the folder, and removes what killed downloads left in it.
func (c Cache) prepare() error {
	partial, _ := filepath.Glob(filepath.Join(string(c), ".*.img*"))
	for _, path := range partial {
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > 2*stallLimit {
			os.Remove(path)
		}
	}
	if err := os.MkdirAll(string(c), 0o755); err != nil {
		return err
	}
	return os.Chmod(string(c), 0o755) // QEMU must reach it, whatever root's umask
}

func download(ctx context.Context, address string, to io.Writer, progress func(done, total int64)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("nothing arrived for %s", stallLimit)) })
	defer stall.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server says %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	var done int64
	report := progressWriter(func(length int) {
		stall.Reset(stallLimit)
		done += int64(length)
		progress(done, response.ContentLength)
	})
	_, err = io.Copy(io.MultiWriter(to, report), response.Body)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the connection broke off")
	}
	return cmp.Or(context.Cause(ctx), err)
}

// progressWriter reports the length of each write, and discards the data.
type progressWriter func(length int)

func (w progressWriter) Write(data []byte) (int, error) {
	w(len(data))
	return len(data), nil
}
