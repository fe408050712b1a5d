"""What every process needs: settings, logging, tracing, the broker and secret masking."""
