"""What a run came to: its result, its verdict, its summary and its page."""
