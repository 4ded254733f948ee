"""Using trained models: loading, streaming, stopping early, calibrating and exporting."""
