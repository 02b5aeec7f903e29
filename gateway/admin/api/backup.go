package api

import (
	"context"
	"errors"
	"io"
)

// ErrorTrailer is the HTTP trailer that says why a backup ended before it was whole.
const ErrorTrailer = "Layover-Error"

// Backup copies a backup to out. Only the socket serves one.
func (c *Client) Backup(ctx context.Context, out io.Writer) (bytes int64, err error) {
	response, err := c.getOnSocket(ctx, Prefix+"/backup")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	bytes, err = io.Copy(out, response.Body)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return bytes, errors.New("the gateway stopped part way through the backup")
	}
	if cause := response.Trailer.Get(ErrorTrailer); cause != "" {
		return bytes, errors.New(cause)
	}
	return bytes, err
}
