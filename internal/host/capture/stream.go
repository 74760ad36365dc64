package capture

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"hydra/internal/base/problem"
)

// maxWindowBytes limits the memory that an xz or zstd header can ask for. It is enough for
// xz -9 and for zstd --ultra -22.
const maxWindowBytes = 128 << 20

// decompressor returns a reader of what a compressed stream holds.
type decompressor func(io.Reader) (io.Reader, error)

// decompressorFor returns the decompressor for a stream that starts with head, or nil if it is not compressed.
func decompressorFor(head []byte) decompressor {
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return func(stream io.Reader) (io.Reader, error) { return gzip.NewReader(stream) }
	case bytes.HasPrefix(head, []byte("BZh")):
		return func(stream io.Reader) (io.Reader, error) { return bzip2.NewReader(stream), nil }
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		return func(stream io.Reader) (io.Reader, error) {
			return xz.ReaderConfig{DictCap: maxWindowBytes}.NewReader(stream)
		}
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")):
		return func(stream io.Reader) (io.Reader, error) {
			// With a concurrency of 1 the decoder starts no goroutines, so it need not be closed.
			return zstd.NewReader(stream, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxWindowBytes))
		}
	}
	return nil
}

// openStream reads a tar archive or a text, either of which may be compressed. The size limits
// apply to the decompressed data.
func openStream(stream io.Reader) (*Capture, error) {
	// Browsers and ticket systems compress files that are compressed already.
	const mostLayers = 2
	for layers := 0; ; layers++ {
		buffered := bufio.NewReaderSize(stream, 64<<10)
		head, err := buffered.Peek(tarMagicEnd)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, damaged(err)
		}
		switch decompress := decompressorFor(head); {
		case decompress != nil && layers == mostLayers:
			return nil, problem.Input("it is compressed more than twice over", "unpack it first")
		case decompress != nil:
			if stream, err = decompress(buffered); err != nil {
				return nil, damaged(err)
			}
		case isTar(head):
			return openTar(buffered)
		case bytes.HasPrefix(head, []byte("PK\x03\x04")):
			return nil, problem.Input("it is a zip archive", "unpack it with `unzip`, and give --from the file or folder inside")
		default:
			return openTextStream(buffered)
		}
	}
}

func openTextStream(stream io.Reader) (*Capture, error) {
	data, err := io.ReadAll(io.LimitReader(stream, maxTextBytes+1))
	if err != nil {
		return nil, damaged(err)
	}
	if len(data) > maxTextBytes {
		return nil, tooLarge("its text", maxTextBytes)
	}
	return openText(data)
}

// damaged turns an error from reading a stream into one for the user.
func damaged(err error) error {
	if errors.Is(err, context.Canceled) {
		return problem.Input("interrupted", "")
	}
	return problem.Input(fmt.Sprintf("it is damaged or cut short (%v)", err), "copy it again, as a binary file")
}
