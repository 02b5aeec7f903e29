package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// ErrorTrailer is the HTTP trailer that says why a backup ended before it was whole.
const ErrorTrailer = "Layover-Error"

// Backup copies a backup to out. Only the socket serves one.
func (c *Client) Backup(ctx context.Context, out io.Writer) (bytes int64, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://layover"+Prefix+"/backup", nil)
	if err != nil {
		return 0, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return 0, fmt.Errorf("no answer from the gateway: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("the gateway answered %s; if it is older than this program, restart it", response.Status)
	}
	bytes, err = io.Copy(out, response.Body)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return bytes, errors.New("the gateway stopped part way through the backup")
	}
	if cause := response.Trailer.Get(ErrorTrailer); cause != "" {
		return bytes, errors.New(cause)
	}
	return bytes, err
}
