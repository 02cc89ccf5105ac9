// Package textfile reads the small files that people write by hand.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read gives a file's text without any byte order mark, or refuses it if that is past limit bytes. The text is not nil
// even if the file is empty.
func Read(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if err == nil && len(text) > limit {
		return nil, fmt.Errorf("%s is past the limit of %d bytes", path, limit)
	}
	return text, err
}
