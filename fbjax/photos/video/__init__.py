"""Reading videos, and watching them."""
