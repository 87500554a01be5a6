# `ida serve` on a CPU. docs/deploying.md says how to run it.
FROM python:3.12-slim

WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY ida ida
# PyPI's torch would bring 5 GB of CUDA.
RUN pip install --no-cache-dir --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu --no-deps torch torchvision
RUN pip install --no-cache-dir --constraint constraints.txt .

RUN useradd --create-home ida
USER ida
WORKDIR /home/ida
EXPOSE 8422
ENTRYPOINT ["ida", "serve", "--host", "0.0.0.0", "--port", "8422"]
CMD ["/model"]
